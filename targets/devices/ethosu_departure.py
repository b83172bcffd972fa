"""Finds the first NPU operation whose values are not those of the TOSA graph."""

import math
import sys
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from harness.core.values import Array

# These keep their values and change their order, which the NPU may do through strides alone.
_REORDERING = ("Transpose", "Reverse", "MemoryCopy", "Tile", "Concat", "Pad")


@dataclass(frozen=True)
class NpuOperation:
    """One operation that Vela scheduled, from its debug database.

    Attributes:
        kind: Vela's name for it, such as `Conv2D`.
        source: The tensor of the TOSA operator that it came from.
        result: The tensor that it writes, which is a later one if Vela fused operators.
        offsets: Those of its commands, which are several if it is cut into stripes.
        cycles: Vela's estimate.
    """

    kind: str
    source: str
    result: str
    offsets: tuple[int, ...]
    cycles: int


@dataclass(frozen=True)
class Departure:
    """Where a delegate goes wrong.

    Attributes:
        operation: The one that most likely made the wrong tensor. None if none made it wrong.
        tensors: The wrong TOSA tensor, and those before it back to the nearest that are right.
    """

    operation: NpuOperation | None
    tensors: tuple[str, ...]


def find_departure(
    wrong_output: str,
    sources: Mapping[str, Sequence[str]],
    operations: Sequence[NpuOperation],
    stored: Mapping[int, Sequence[Array]],
    reference: Mapping[str, Array],
) -> Departure:
    """Walk back from a wrong output, to a wrong tensor whose nearest known sources are all right.

    Starting from the end leaves out any tensor that Vela computes differently on purpose, since
    the tensors after it are right again.

    Args:
        wrong_output: The name of one of the graph's outputs.
        sources: The tensors that each TOSA tensor is computed from, in the graph's order.
        operations: What Vela scheduled.
        stored: The feature maps that the emulator computed, by the offset of their command.
        reference: The reference model's values of the tensors that `operations` write.
    """
    stored = _by_listed_command(stored, operations)
    writers = defaultdict(list)
    for operation in operations:
        if operation.offsets and operation.result in reference:
            writers[operation.result].append(operation)
    is_right = {
        name: any(verdicts)
        for name, own in writers.items()
        if (verdicts := list(_comparisons(own, stored, reference[name])))
    }
    if is_right.get(wrong_output):
        return Departure(None, (wrong_output,))
    order = {name: number for number, name in enumerate(sources)}
    tensor = wrong_output
    while True:
        between, known = _back_to_known(tensor, sources, is_right)
        if not (wrong := [name for name in known if not is_right[name]]):
            suspect = _likeliest(tensor, between, operations)
            return Departure(suspect, tuple(sorted(between, key=order.__getitem__)))
        tensor = min(wrong, key=order.__getitem__)


def _likeliest(
    wrong: str, between: set[str], operations: Sequence[NpuOperation]
) -> NpuOperation | None:
    """Choose among the operations behind a `wrong` tensor: the last that computes, if one does.

    Vela may cut a convolution into parts that match no TOSA tensor, so that its fault first shows
    in the copy that joins them.
    """
    behind = [
        own for own in operations if own.offsets and (own.result == wrong or own.source in between)
    ]
    computing = [own for own in behind if own.kind not in _REORDERING]
    return [None, *behind, *computing][-1]


def _by_listed_command(
    stored: Mapping[int, Sequence[Array]], operations: Sequence[NpuOperation]
) -> dict[int, list[Array]]:
    """File each feature map under a command that Vela lists, which is the last of a series."""
    listed = [*sorted(at for operation in operations for at in operation.offsets), sys.maxsize]
    filed: dict[int, list[Array]] = defaultdict(list)
    for offset, parts in stored.items():
        filed[listed[bisect_left(listed, offset)]] += parts
    return filed


def _back_to_known(
    tensor: str, sources: Mapping[str, Sequence[str]], is_right: Mapping[str, bool]
) -> tuple[set[str], set[str]]:
    """Return `tensor` with the uncompared tensors behind it, and the compared ones behind those."""
    between, known, waiting = set[str](), set[str](), [tensor]
    while waiting:
        if (name := waiting.pop()) in between or not sources.get(name):
            continue
        between.add(name)
        known.update(source for source in sources[name] if source in is_right)
        waiting += [source for source in sources[name] if source not in is_right]
    return between, known


def _comparisons(
    writers: Sequence[NpuOperation], stored: Mapping[int, Sequence[Array]], wanted: Array
) -> Iterator[bool]:
    """Compare `wanted` with what each of its `writers` computed, and with all that together."""
    groups = [[operation] for operation in writers] + [list(writers)] * (len(writers) > 1)
    for group in groups:
        parts = [part for own in group for at in own.offsets for part in stored.get(at, ())]
        if sum(part.size for part in parts) != wanted.size:
            continue
        keeps_order = len(group) == 1 and group[0].kind not in _REORDERING
        whole = _assembled(parts, wanted.shape) if keeps_order else None
        # The cast drops the difference between signed and unsigned, and between truths.
        if whole is not None:
            yield np.array_equal(whole.astype(wanted.dtype).ravel(), wanted.ravel())
        else:
            values = np.concatenate([part.ravel() for part in parts]).astype(wanted.dtype)
            yield np.array_equal(np.sort(values), np.sort(wanted, axis=None))


def _assembled(parts: Sequence[Array], shape: Sequence[int]) -> Array | None:
    """Join stripes and slices of channels into a feature map, or return None if they make none."""
    if len(parts) == 1:
        return parts[0]
    *rows, width, depth = (1, 1, *shape)
    whole = np.zeros((math.prod(rows), width, depth), np.int64)
    top = channel = 0
    for part in parts:
        place = whole[top : top + part.shape[0], :, channel : channel + part.shape[2]]
        if place.shape != part.shape:
            return None
        place[...] = part
        if (channel := (channel + part.shape[2]) % depth) == 0:
            top += part.shape[0]
    return whole
