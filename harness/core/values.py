"""Inputs and outputs as plain data: raw little-endian memory, and what it means."""

import math
import pickle
from dataclasses import dataclass
from typing import Any, Literal, Self, SupportsIndex, cast

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from harness.core.errors import UsageError
from harness.core.large_data import in_file
from harness.core.limits import MAX_RANK, TENSOR

Array = NDArray[Any]

# Keyed by ExecuTorch's ScalarType number. The names are PyTorch's.
DTYPE_NAMES = {
    0: "uint8",
    1: "int8",
    2: "int16",
    3: "int32",
    4: "int64",
    5: "float16",
    6: "float32",
    7: "float64",
    9: "complex64",
    10: "complex128",
    11: "bool",
    15: "bfloat16",
    23: "float8_e5m2",
    24: "float8_e4m3fn",
    25: "float8_e5m2fnuz",
    26: "float8_e4m3fnuz",
    27: "uint16",
    28: "uint32",
    29: "uint64",
}


def numpy_dtype(name: str) -> np.dtype[Any]:
    """Return the NumPy dtype for one of `DTYPE_NAMES`, including bfloat16 and the float8 types."""
    return np.dtype(getattr(ml_dtypes, name, name))


def is_inexact(dtype: str) -> bool:
    """Return whether the name `dtype` is that of a floating-point or complex type."""
    return "float" in dtype or "complex" in dtype


@dataclass(frozen=True)
class Spec:
    """The type and layout of one input or output.

    Attributes:
        dtype: PyTorch's name for the element type, such as `float32`.
        shape: The sizes, in the order in which PyTorch indexes the tensor.
        dim_order: The axes in their order in memory, outermost first. A contiguous image has
            (0, 1, 2, 3), and a channels-last one has (0, 2, 3, 1).
        kind: `tensor`; `scalar` for a Python number; or `other` for a value without bytes, such
            as None or a string.

    Raises:
        ValueError: The dtype is unknown, the shape and the order disagree, or a limit is passed.
    """

    dtype: str
    shape: tuple[int, ...]
    dim_order: tuple[int, ...]
    kind: Literal["tensor", "scalar", "other"] = "tensor"

    def __post_init__(self) -> None:
        if self.dtype not in DTYPE_NAMES.values():
            raise ValueError(f"the dtype '{self.dtype}' is unknown")
        if (rank := max(len(self.shape), len(self.dim_order))) > MAX_RANK:
            raise UsageError(f"a tensor of rank {rank} is over the limit of {MAX_RANK} dimensions")
        if sorted(self.dim_order) != list(range(len(self.shape))):
            raise ValueError(f"{list(self.dim_order)} is no order for the shape {list(self.shape)}")
        if any(size < 0 for size in self.shape):
            raise ValueError(f"the shape {list(self.shape)} has a negative size")
        # An empty tensor's other sizes count too, since NumPy refuses absurd ones.
        elements = math.prod(filter(None, self.shape))
        TENSOR.check(elements * numpy_dtype(self.dtype).itemsize, f"the shape {list(self.shape)}")

    @property
    def nbytes(self) -> int:
        """The number of bytes that a value of this spec holds."""
        return math.prod(self.shape) * numpy_dtype(self.dtype).itemsize

    def __str__(self) -> str:
        if self.kind == "other":
            return "a value without data"
        return f"{self.dtype}{list(self.shape) if self.kind == 'tensor' else ' scalar'}"


@dataclass(frozen=True)
class Value:
    """One input or output, as plain data that needs no torch.

    Attributes:
        spec: Its dtype, shape and dim order.
        data: Its elements, little-endian and without padding, in the order of `spec.dim_order`.
            The length is not checked here: an output of the wrong length is judged a `mismatch`.
            In a bundle, large data is a read-only view of a file. A device always gets bytes.
    """

    spec: Spec
    data: bytes

    @classmethod
    def of(cls, array: Array, dim_order: tuple[int, ...] | None = None) -> Self:
        """Make a value from a NumPy array, stored in `dim_order` or else contiguously."""
        order = tuple(range(array.ndim)) if dim_order is None else dim_order
        return cls(Spec(array.dtype.name, array.shape, order), array.transpose(order).tobytes())

    @property
    def array(self) -> Array:
        """A read-only NumPy view, indexed as PyTorch would whatever the order in memory."""
        order = self.spec.dim_order
        flat = np.frombuffer(self.data, numpy_dtype(self.spec.dtype))
        stored = flat.reshape([self.spec.shape[axis] for axis in order])
        return stored.transpose([order.index(axis) for axis in range(len(order))])

    def stored_as(self, dim_order: tuple[int, ...]) -> "Value":
        """Return this value stored in `dim_order`, or as it is if that order is of another rank."""
        unchanged = dim_order == self.spec.dim_order or len(dim_order) != len(self.spec.shape)
        return self if unchanged else Value.of(self.array, dim_order)

    def in_file(self) -> "Value":
        """Return this value with its data in a temporary file, if it is large."""
        return Value(self.spec, cast(bytes, in_file(self.data)))

    def in_memory(self) -> "Value":
        """Return this value with its data as bytes."""
        return Value(self.spec, bytes(self.data))

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        # A view of a file does not pickle. The newest protocol can send it on without a copy.
        is_sent_on = isinstance(self.data, memoryview) and int(protocol) >= 5
        return Value, (
            self.spec,
            pickle.PickleBuffer(self.data) if is_sent_on else bytes(self.data),
        )


NO_DATA = Value(Spec("uint8", (0,), (0,), "other"), b"")

# All the inputs, or all the outputs, of one run.
Values = tuple[Value, ...]
