"""Reads bit fields, lowest bit first, from a weight stream."""

import numpy as np
from numpy.typing import NDArray

from fvp.ethosu.errors import StreamError

Integers = NDArray[np.int64]


class BitReader:
    def __init__(self, data: bytes) -> None:
        self.position = 0
        self.end = 8 * len(data)
        # Overlapping words, one starting at every byte.
        overlapping: Integers = np.ndarray(len(data) + 1, "<i8", data + bytes(8), 0, (1,))
        self._words = overlapping.astype(np.int64)
        self.words = self._words.data  # the same, for fast access to single ones

    def cut_off(self) -> StreamError:
        return StreamError(f"the weight stream is cut off after {self.end // 8} bytes")

    def seek(self, position: int) -> None:
        if position > self.end:
            raise self.cut_off()
        self.position = position

    def take(self, bits: int) -> int:
        start = self.position
        self.seek(start + bits)
        return self.words[start >> 3] >> (start & 7) & (1 << bits) - 1

    def take_many(self, count: int, bits: int) -> Integers:
        start = self.position
        self.seek(start + count * bits)
        return self.fields(start + bits * np.arange(count), bits)

    def fields(self, positions: Integers, bits: int) -> Integers:
        return np.asarray(self._words[positions >> 3] >> (positions & 7) & (1 << bits) - 1)


def unfold_sign(codes: Integers) -> Integers:
    """Both codecs keep the sign in bit 0 and the magnitude above it."""
    return np.where(codes & 1, -(codes >> 1), codes >> 1)
