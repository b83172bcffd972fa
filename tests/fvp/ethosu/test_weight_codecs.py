"""The standard weight decoder against Vela's encoder, and both decoders against damage."""

import contextlib

import numpy as np
import pytest
from ethosu import mlw_codec
from hypothesis import given, settings
from hypothesis import strategies as st

from fvp.ethosu import StreamError
from fvp.ethosu.weights.fast import decode_fast
from fvp.ethosu.weights.standard import decode_standard

repeatable = settings(derandomize=True, deadline=None, database=None, max_examples=300)


@st.composite
def weight_lists(draw):
    """Stretches of different statistics, which make the encoder change its palette and mode."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    stretches = []
    for _ in range(draw(st.integers(1, 4))):
        size = rng.choice([1, 13, 200, 3000])
        spread = rng.choice([1, 4, 20, 90, 400])
        values = rng.normal(0, spread, size).round().clip(-255, 255)
        if rng.random() < 0.3:
            values = rng.choice(values[: rng.integers(1, 40)], size)
        stretches.append(values * (rng.random(size) < rng.choice([1, 1, 0.5, 0.1, 0.01])))
    return np.concatenate(stretches).astype(int).tolist()


def encode(weights):
    return bytes(mlw_codec.encode(weights))


@repeatable
@given(weight_lists())
def test_round_trip(weights):
    assert decode_standard(encode(weights), len(weights)).tolist() == weights


def test_more_weights_than_one_slice_holds():
    weights = np.random.default_rng(0).integers(-127, 128, 100_000).tolist()
    assert decode_standard(encode(weights), len(weights)).tolist() == weights


def test_a_stream_cut_anywhere_never_gives_all_its_weights():
    weights = (np.random.default_rng(0).integers(-40, 40, 400) * (np.arange(400) % 3 == 0)).tolist()
    stream = encode(weights).rstrip(b"\xff")[:-1]
    for length in range(1, len(stream)):
        with pytest.raises(StreamError, match="cut off"):
            decode_standard(stream[:length], len(weights))


def test_long_runs_of_zeros_are_refused_before_they_are_expanded():
    with pytest.raises(StreamError, match="more values than the operation takes"):
        decode_standard(encode([1, *[0] * 50_000, 1]), 64)


@repeatable
@given(weight_lists(), st.data())
def test_damaged_standard_stream(weights, data):
    stream = bytearray(encode(weights))
    for bit in data.draw(st.lists(st.integers(0, 8 * len(stream) - 1), min_size=1, max_size=4)):
        stream[bit // 8] ^= 1 << bit % 8
    with contextlib.suppress(StreamError):
        assert len(decode_standard(bytes(stream), len(weights))) <= len(weights)


@repeatable
@given(st.binary(max_size=200), st.integers(1, 300))
def test_arbitrary_bytes(stream, count):
    with contextlib.suppress(StreamError):
        assert len(decode_standard(stream, count)) <= count
    with contextlib.suppress(StreamError):
        assert len(decode_fast(stream, count)) == count
