"""Inputs and outputs as plain data: raw little-endian memory, and what it means."""

import math
from dataclasses import dataclass
from typing import Any, Literal, Self

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from harness.core.errors import UsageError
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
    return np.dtype(getattr(ml_dtypes, name, name))


def is_inexact(dtype: str) -> bool:
    return "float" in dtype or "complex" in dtype


@dataclass(frozen=True)
class Spec:
    """The type and layout of one input or output.

    The kind `scalar` is a Python number. `other`, such as None or a string, has no bytes.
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
        return math.prod(self.shape) * numpy_dtype(self.dtype).itemsize

    def __str__(self) -> str:
        if self.kind == "other":
            return "a value without data"
        return f"{self.dtype}{list(self.shape) if self.kind == 'tensor' else ' scalar'}"


@dataclass(frozen=True)
class Value:
    spec: Spec
    data: bytes

    @classmethod
    def of(cls, array: Array, dim_order: tuple[int, ...] | None = None) -> Self:
        order = tuple(range(array.ndim)) if dim_order is None else dim_order
        return cls(Spec(array.dtype.name, array.shape, order), array.transpose(order).tobytes())

    @property
    def array(self) -> Array:
        """Indexed as PyTorch would index it, whatever the order in memory."""
        order = self.spec.dim_order
        flat = np.frombuffer(self.data, numpy_dtype(self.spec.dtype))
        stored = flat.reshape([self.spec.shape[axis] for axis in order])
        return stored.transpose([order.index(axis) for axis in range(len(order))])

    def stored_as(self, dim_order: tuple[int, ...]) -> "Value":
        unchanged = dim_order == self.spec.dim_order or len(dim_order) != len(self.spec.shape)
        return self if unchanged else Value.of(self.array, dim_order)


NO_DATA = Value(Spec("uint8", (0,), (0,), "other"), b"")

# All the inputs, or all the outputs, of one run.
Values = tuple[Value, ...]
