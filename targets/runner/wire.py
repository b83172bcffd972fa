"""The messages on the runner's pipe. runtime/src/channel.h is the other end."""

import struct
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from typing import Literal

from harness.core.limits import PROGRAM
from harness.core.values import DTYPE_NAMES, NO_DATA, Spec, Value, Values

_KINDS: tuple[Literal["other", "tensor", "scalar"], ...] = ("other", "tensor", "scalar")
_DTYPE_NUMBERS = {name: number for number, name in DTYPE_NAMES.items()}


class Message(bytes, Enum):
    """The first byte of a message, which says what follows."""

    LOAD = b"L"
    RUN = b"R"
    VALUES = b"V"
    DELEGATE_CALL = b"D"
    REFUSED = b"E"
    UNEQUIPPED = b"U"


def pack_bytes(data: bytes) -> bytes:
    """Return `data` with its length before it."""
    return struct.pack("<Q", len(data)) + data


def pack_values(values: Sequence[Value], start: bytes = b"") -> bytes:
    """Return `start`, the count of `values`, then each one's kind, dtype, shape, order and data."""
    # One join, since each concatenation would copy a large tensor again.
    parts = [start, struct.pack("<I", len(values))]
    for value in values:
        spec = value.spec
        parts += [
            bytes([_KINDS.index(spec.kind), _DTYPE_NUMBERS[spec.dtype]]),
            pack_bytes(struct.pack(f"<{len(spec.shape)}i", *spec.shape)),
            pack_bytes(bytes(spec.dim_order)),
            struct.pack("<Q", len(value.data)),
            value.data,
        ]
    return b"".join(parts)


def pack_load(program: bytes, data: Mapping[str, bytes]) -> bytes:
    """Return the request to load `program`, with `data` files that are named without a suffix."""
    # One join, since a program and its data may take gigabytes.
    parts = [Message.LOAD, struct.pack("<Q", len(program)), program, struct.pack("<I", len(data))]
    for name, content in data.items():
        parts += [pack_bytes(f"{name}.ptd".encode()), struct.pack("<Q", len(content)), content]
    return b"".join(parts)


def pack_run(method: str, continues: bool, inputs: Sequence[Value]) -> bytes:
    """Return the request to call `method` on `inputs`. An empty name means the default method."""
    return pack_values(inputs, Message.RUN + pack_bytes(method.encode()) + bytes([continues]))


class Reader:
    """Unpacks from `read`, which returns exactly as many bytes as it is asked for."""

    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read = read

    def message(self) -> Message:
        """Read the byte that starts a message. Raises ValueError for an unknown one."""
        return Message(self._read(1))

    def number(self, size: int = 8) -> int:
        """Read an unsigned little-endian integer of `size` bytes."""
        return int.from_bytes(self._read(size), "little")

    def data(self) -> bytes:
        """Read a length, and that many bytes. Raises ValueError for an absurd length."""
        size = self.number()
        PROGRAM.check(size, f"a message of {size:,} bytes")
        return self._read(size)

    def text(self) -> str:
        """Read a length, and that many bytes of UTF-8."""
        return self.data().decode(errors="replace")

    def values(self) -> Values:
        """Read values as `pack_values` writes them. Raises ValueError for a malformed one."""
        return tuple(self._value() for _ in range(self.number(4)))

    def entries(self) -> dict[str, bytes]:
        """Read a count, and that many pairs of a key and its data."""
        return {self.text(): self.data() for _ in range(self.number(4))}

    def _value(self) -> Value:
        kind, dtype = self._read(2)
        sizes, dim_order, data = self.data(), self.data(), self.data()
        if kind >= len(_KINDS) or dtype not in DTYPE_NAMES or len(sizes) % 4:
            raise ValueError(f"a value of kind {kind} and ScalarType {dtype} cannot be read")
        if _KINDS[kind] == "other":
            return NO_DATA
        shape = struct.unpack(f"<{len(sizes) // 4}i", sizes)
        return Value(Spec(DTYPE_NAMES[dtype], shape, tuple(dim_order), _KINDS[kind]), data)
