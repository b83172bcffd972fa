"""The U85's fast weight codec: a header, then plain bytes or indices into a small table."""

import numpy as np
from numpy.typing import NDArray

from fvp.ethosu.errors import StreamError
from fvp.ethosu.weights.bits import BitReader, unfold_sign

_HEADER_BYTES = 32
_ADJUSTMENT_BYTE = 13
_TABLE_ENTRIES = 16
_TABLE_ENTRY_BITS = 9


def decode_fast(data: bytes, count: int) -> NDArray[np.int16]:
    """Return the first `count` values in `data`. Raises StreamError if its size does not fit."""
    header = BitReader(data[:_HEADER_BYTES])
    raw, small_table = header.take(1), header.take(1)
    header.seek(8 * (_ADJUSTMENT_BYTE + 1))
    table = unfold_sign(header.take_many(_TABLE_ENTRIES, _TABLE_ENTRY_BITS)).astype(np.int16)
    bits = 8 if raw else 2 if small_table else 4
    needed, body = -(-count * bits // 8), data[_HEADER_BYTES:]
    if not needed <= len(body) < needed + _HEADER_BYTES:
        raise StreamError(
            f"the weight stream has {len(body)} bytes where the operation takes {needed}"
        )
    if raw:
        adjustment = np.frombuffer(data, np.int8, 1, _ADJUSTMENT_BYTE)
        return np.asarray(np.frombuffer(body, np.int8, count).astype(np.int16) - adjustment)
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    indices = np.frombuffer(body, np.uint8)[:, None] >> shifts & (1 << bits) - 1
    return np.asarray(table[indices.ravel()[:count]])
