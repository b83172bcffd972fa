"""The standard weight codec of both NPUs: slices of Golomb-Rice codes, with runs of zeros.

Vela's own decoder ends the process on a bad stream, so it is not used. Only finding where each
chunk lies is sequential; the symbols of a slice are then unpacked all at once.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fvp.ethosu import limits
from fvp.ethosu.errors import StreamError
from fvp.ethosu.weights.bits import BitReader, Integers, unfold_sign

_NO_ZERO_RUNS = 6
_END_MARKER = 7
_UNCOMPRESSED = 7
_LARGEST_RUN_DIVISOR = 3
_LARGEST_WEIGHT_DIVISOR = 5
_INDEX_LIMIT = 512
_CHUNK_SYMBOLS = 12
_SHORT_CHUNK_SYMBOLS = 8
# Weights pause while they are this many symbols ahead of the zero runs.
_LARGEST_LEAD = 8


class _Palette(NamedTuple):
    weights: Integers  # by index, with the directly coded values after the listed ones
    uncompressed_bits: int


class _Slice(NamedTuple):
    weight_count: int
    weight_bits: int  # of each remainder
    compressed: bool
    truncated: bool
    run_count: int
    run_bits: int
    palette: _Palette


@dataclass
class _Chunks:
    """For one kind of symbol: each chunk's unary bits, and where its remainders lie."""

    unary: list[int] = field(default_factory=list)
    starts: list[int] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)

    def symbols(self, quotients: Integers, bits: int, reader: BitReader) -> Integers:
        counts = np.array(self.counts)
        total = int(counts.sum())
        origins = np.array(self.starts) - (counts.cumsum() - counts) * bits
        remainders = reader.fields(origins.repeat(counts) + np.arange(total) * bits, bits)
        return quotients[:total] << bits | remainders


def decode_standard(data: bytes, limit: int) -> NDArray[np.int16]:
    """Return the values in `data`. Raises StreamError if it is faulty or has more than `limit`."""
    limits.require_within(len(data), limits.MAX_WEIGHTS, "bytes in one weight stream")
    reader = BitReader(data)
    parts = [np.zeros(0, np.int16)]
    previous = None
    while reader.position < reader.end:
        run_divisor = reader.take(3)
        if run_divisor == _END_MARKER:
            reader.seek(reader.position + -reader.position % 8)
            previous = None
        else:
            previous = _read_header(reader, run_divisor, previous)
            parts.append(_read_slice(reader, previous, limit))
            limit -= len(parts[-1])
    return np.concatenate(parts)


def _read_header(reader: BitReader, run_divisor: int, previous: _Slice | None) -> _Slice:
    has_runs = run_divisor != _NO_ZERO_RUNS
    count = reader.take(15) + 1
    weight_divisor, truncated, new_palette = reader.take(3), reader.take(1), reader.take(1)
    compressed = weight_divisor != _UNCOMPRESSED
    if has_runs and run_divisor > _LARGEST_RUN_DIVISOR:
        raise StreamError(f"undefined zero-run divisor {run_divisor} in the weight stream")
    if compressed and weight_divisor > _LARGEST_WEIGHT_DIVISOR:
        raise StreamError(f"undefined weight divisor {weight_divisor} in the weight stream")
    if new_palette:
        palette = _read_palette(reader)
    elif previous is not None and has_runs == bool(previous.run_count):
        palette = previous.palette
    else:
        raise StreamError("a slice of the weight stream lacks its palette")
    return _Slice(
        weight_count=count,
        weight_bits=weight_divisor if compressed else palette.uncompressed_bits,
        compressed=compressed,
        truncated=bool(truncated),
        # A slice with a new palette has a run before its first weight too.
        run_count=count + new_palette if has_runs else 0,
        run_bits=run_divisor,
        palette=palette,
    )


def _read_palette(reader: BitReader) -> _Palette:
    direct_offset, size_m1, entry_bits = reader.take(5), reader.take(5), reader.take(3) + 2
    listed = reader.take_many(size_m1 + 1 if size_m1 else 0, entry_bits)
    direct = direct_offset + np.arange(_INDEX_LIMIT - len(listed))
    weights = unfold_sign(np.concatenate([listed, direct]))
    return _Palette(weights, size_m1.bit_length() or entry_bits)


def _read_slice(reader: BitReader, header: _Slice, limit: int) -> NDArray[np.int16]:
    locate = _locate_plain_chunks if header.compressed and not header.run_count else _locate_chunks
    try:
        weight_chunks, run_chunks = locate(reader, header)
    except IndexError:
        raise reader.cut_off() from None
    quotients = _weight_quotients(weight_chunks.unary, header)
    indices = weight_chunks.symbols(quotients, header.weight_bits, reader)
    if indices.max() >= _INDEX_LIMIT:
        raise StreamError("the weight stream holds an index of more than nine bits")
    weights = header.palette.weights[indices]
    places = np.arange(header.weight_count)
    total = header.weight_count
    if header.run_count:
        bits = _unpack(run_chunks.unary, _run_chunk_bits(header)).ravel()
        runs = run_chunks.symbols(_quotients(bits, bits == 0), header.run_bits, reader)
        if header.run_count == header.weight_count:
            runs = np.concatenate([[0], runs])
        places += runs[:-1].cumsum()
        total += int(runs.sum())
    if total > limit:
        raise StreamError("the weight stream holds more values than the operation takes")
    values = np.zeros(total, np.int16)
    values[places] = weights
    return values


def _run_chunk_bits(header: _Slice) -> int:
    return _SHORT_CHUNK_SYMBOLS if header.run_bits == _LARGEST_RUN_DIVISOR else _CHUNK_SYMBOLS


def _locate_chunks(reader: BitReader, header: _Slice) -> tuple[_Chunks, _Chunks]:
    """Walk a slice, and leave the reader after it.

    A round holds the weights' first unary bits, the runs' unary bits, the weights' second unary
    bits, and then the remainders of the round before.
    """
    weight_count, weight_bits, compressed, truncated, run_count, run_bits, _ = header
    words, position = reader.words, reader.position
    wide = not compressed and weight_bits > _LARGEST_WEIGHT_DIVISOR
    slots = _SHORT_CHUNK_SYMBOLS if wide else _CHUNK_SYMBOLS
    first_bits = _CHUNK_SYMBOLS if compressed else 0
    first_mask = (1 << first_bits) - 1
    run_slots = _run_chunk_bits(header)
    weights, runs = _Chunks(), _Chunks()
    weights_seen = runs_seen = weights_due = runs_due = 0
    while True:
        lead = weights_seen - runs_seen
        has_weights = weights_seen < weight_count and (lead < _LARGEST_LEAD or not run_count)
        has_runs = runs_seen < run_count and lead >= 0
        window = words[position >> 3] >> (position & 7)
        new_weights = new_runs = 0
        if has_weights:
            first = window & first_mask
            window >>= first_bits
            position += first_bits
        if has_runs:
            unary = window & (1 << run_slots) - 1
            window >>= run_slots
            position += run_slots
            runs.unary.append(unary)
            new_runs = min(run_slots - unary.bit_count(), run_count - runs_seen)
            runs_seen += new_runs
        if has_weights:
            second_bits = first.bit_count()
            second = window & (1 << second_bits) - 1
            position += second_bits
            weights.unary.append(second << _CHUNK_SYMBOLS | first)
            ended = slots if truncated else slots - second.bit_count()
            new_weights = min(ended, weight_count - weights_seen)
            weights_seen += new_weights
        if weights_due:
            weights.starts.append(position)
            weights.counts.append(weights_due)
            position += weights_due * weight_bits
        if runs_due:
            runs.starts.append(position)
            runs.counts.append(runs_due)
            position += runs_due * run_bits
        if not has_weights and not has_runs:
            reader.seek(position)
            return weights, runs
        weights_due, runs_due = new_weights, new_runs


def _locate_plain_chunks(reader: BitReader, header: _Slice) -> tuple[_Chunks, _Chunks]:
    """Do the same walk for compressed weights without zero runs, where most of the time goes."""
    words, position, bits = reader.words, reader.position, header.weight_bits
    may_continue = 0 if header.truncated else -1
    first_mask = (1 << _CHUNK_SYMBOLS) - 1
    unary, starts, counts = [], [], []
    remaining, due = header.weight_count, 0
    while remaining > 0:
        window = words[position >> 3] >> (position & 7)
        length = _CHUNK_SYMBOLS + (window & first_mask).bit_count()
        window &= (1 << length) - 1
        unary.append(window)
        starts.append(position + length)
        counts.append(due)
        position += length + due * bits
        due = _CHUNK_SYMBOLS - (window >> _CHUNK_SYMBOLS & may_continue).bit_count()
        remaining -= due
    last = due + remaining
    reader.seek(position + last * bits)
    return _Chunks(unary, [*starts, position], [*counts, last]), _Chunks()


def _weight_quotients(unary: list[int], header: _Slice) -> Integers:
    if not header.compressed:
        return np.zeros(header.weight_count, np.int64)
    bits = _unpack(unary, 2 * _CHUNK_SYMBOLS)
    first, packed_second = bits[:, :_CHUNK_SYMBOLS], bits[:, _CHUNK_SYMBOLS:]
    # A slot has a second bit only where its first is set.
    present = np.arange(_CHUNK_SYMBOLS) < first.sum(axis=1, keepdims=True)
    steps = first.ravel().copy()
    steps[steps == 1] += packed_second[present]
    return steps.astype(np.int64) if header.truncated else _quotients(steps, steps < 2)


def _unpack(words: list[int], bits: int) -> NDArray[np.uint8]:
    octets = np.array(words, "<u4").view(np.uint8).reshape(-1, 4)
    return np.unpackbits(octets, axis=1, count=bits, bitorder="little")


def _quotients(steps: NDArray[np.uint8], ends_symbol: NDArray[np.bool_]) -> Integers:
    totals = steps.cumsum(dtype=np.int64)[ends_symbol]
    totals[1:] -= totals[:-1].copy()
    return totals
