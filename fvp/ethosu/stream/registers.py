"""The register file, as it stands when an operation starts."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

from fvp.ethosu.errors import NotModelledError, StreamError
from fvp.ethosu.npu import Npu
from fvp.ethosu.operations import Span
from fvp.ethosu.stream.fields import PAYLOAD, U65_CORES_M1, Field
from fvp.ethosu.stream.isa import Register

Meaning = TypeVar("Meaning")

_ADDRESS_BITS = 40


def sign_extend(value: int, bits: int) -> int:
    """Read `value` as a two's complement number of `bits` bits."""
    return value - (value >> (bits - 1) << bits)


def meaning_of(code: int, meanings: Mapping[int, Meaning], what: str) -> Meaning:
    """Look `code` up in `meanings`, or raise StreamError for an undefined `what`."""
    if code not in meanings:
        raise StreamError(f"undefined {what} {code}")
    return meanings[code]


class _Values(dict[Register, int]):
    after_branch_target = False

    def __missing__(self, register: Register) -> int:
        if self.after_branch_target:
            raise NotModelledError(f"{register.name} is not set after the last branch target")
        raise StreamError(f"the stream never set {register.name}")


class Registers:
    """The registers that the stream has set. Reading any other raises: no reset is assumed."""

    def __init__(self, npu: Npu) -> None:
        self.npu = npu
        self.is_u85 = npu.is_u85
        self.values = _Values()

    @property
    def cores(self) -> int:
        """Return the number of cores that the stream has turned on."""
        cores = self[U65_CORES_M1] + 1 if self.npu.family == "u65" else 1
        if cores > self.npu.cores:
            raise StreamError(f"the stream uses {cores} cores, and an {self.npu} has one")
        return cores

    def enter_branch_target(self) -> None:
        """Forget everything, as Vela does, so that an operation means the same on every path."""
        self.values.clear()
        self.values.after_branch_target = True

    def __getitem__(self, field: Field) -> int:
        register, low, bits = field
        return self.values[register] >> low & (1 << bits) - 1

    def integer(self, field: Field, *, signed: bool) -> int:
        """Return the value of `field`, as a two's complement number if `signed`."""
        return sign_extend(self[field], field.bits) if signed else self[field]

    def choice(self, field: Field, meanings: Mapping[int, Meaning], what: str) -> Meaning:
        """Look the value of `field` up in `meanings`, as `meaning_of` does."""
        return meaning_of(self[field], meanings, what)

    def address(self, register: Register) -> int:
        """Return the address in `register`: the payload, with the parameter's low byte above."""
        value = self.values[register]
        return value >> PAYLOAD | (value & 0xFF) << 32

    def spans(self, region: Field, streams: Sequence[tuple[Register, Field]]) -> tuple[Span, ...]:
        """Return where `streams` lie, each a base and a length. An empty one needs no base."""
        return tuple(
            Span(self[region], self.address(base) if self[length] else 0, self[length])
            for base, length in streams
        )

    def stride(self, register: Register) -> int:
        """Return the signed distance in bytes that `register` holds."""
        return sign_extend(self.address(register), _ADDRESS_BITS)
