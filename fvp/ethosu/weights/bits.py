"""Reads bit fields, lowest bit first, from a weight stream."""

import numpy as np
from numpy.typing import NDArray

from fvp.ethosu.errors import StreamError

Integers = NDArray[np.int64]


class BitReader:
    """Reads `data` from a bit `position`. Moving past its end raises StreamError."""

    def __init__(self, data: bytes) -> None:
        self.position = 0
        self.end = 8 * len(data)
        # Overlapping words, one starting at every byte.
        overlapping: Integers = np.ndarray(len(data) + 1, "<i8", data + bytes(8), 0, (1,))
        self._words = overlapping.astype(np.int64)
        self.words = self._words.data  # the same, for fast access to single ones

    def cut_off(self) -> StreamError:
        """Return the error for a stream that ends too soon."""
        return StreamError(f"the weight stream is cut off after {self.end // 8} bytes")

    def seek(self, position: int) -> None:
        """Move to the bit `position`."""
        if position > self.end:
            raise self.cut_off()
        self.position = position

    def take(self, bits: int) -> int:
        """Read the next `bits` bits as an unsigned number."""
        start = self.position
        self.seek(start + bits)
        return self.words[start >> 3] >> (start & 7) & (1 << bits) - 1

    def take_many(self, count: int, bits: int) -> Integers:
        """Read the next `count` numbers of `bits` bits each."""
        start = self.position
        self.seek(start + count * bits)
        return self.fields(start + bits * np.arange(count), bits)

    def fields(self, positions: Integers, bits: int) -> Integers:
        """Return the `bits` bits at each of `positions`, without moving."""
        return np.asarray(self._words[positions >> 3] >> (positions & 7) & (1 << bits) - 1)


def unfold_sign(codes: Integers) -> Integers:
    """Decode `codes` that keep the sign in bit 0 and the magnitude above it, as both codecs do."""
    return np.where(codes & 1, -(codes >> 1), codes >> 1)
