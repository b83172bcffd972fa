"""What a program says of itself, as plain data."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np

from harness.core.values import Array, Spec, Value
from harness.programs.flatbuffer import Bytes


@dataclass(frozen=True)
class Quantization:
    """How integers of `dtype`, from `low` to `high`, stand for real numbers."""

    scale: float
    zero_point: int
    dtype: str
    low: int
    high: int

    def quantize(self, floats: Array) -> tuple[Value, int]:
        """Return the integers for `floats`, and how many of them had to be clipped."""
        # In float32 and by the reciprocal, as PyTorch's quantize step does.
        with np.errstate(all="ignore"):
            steps = np.rint(floats.astype(np.float32) * np.float32(1 / self.scale))
            steps = (steps + self.zero_point).astype(np.float64)
        clipped = steps.clip(self.low, self.high)
        return Value.of(np.asarray(clipped, self.dtype)), int(np.count_nonzero(clipped != steps))


@dataclass(frozen=True)
class MethodValue:
    """An input or output of a method.

    Attributes:
        spec: Its dtype, shape and dim order.
        dynamic: Whether the shape is only an upper bound.
        quantization: Of an integer tensor, what its elements stand for. Of a float tensor, the
            quantize step that it enters by, or the dequantize step that it leaves by. None if it
            is not quantized, or the program does not say how.
        constant: The value of a number that was fixed at export.
    """

    spec: Spec
    dynamic: bool = False
    quantization: Quantization | None = None
    constant: Value | None = None

    def admits(self, spec: Spec) -> bool:
        """Return whether a value with `spec` fits here, in whichever order it is stored."""
        own = self.spec
        if (own.kind, own.dtype, len(own.shape)) != (spec.kind, spec.dtype, len(spec.shape)):
            return False
        if not self.dynamic:
            return own.shape == spec.shape
        return all(size <= bound for size, bound in zip(spec.shape, own.shape, strict=True))

    def __str__(self) -> str:
        return f"{self.spec} at most" if self.dynamic else str(self.spec)


class Arithmetic(StrEnum):
    """A kind of arithmetic that is narrower than float32."""

    FLOAT16 = "float16"
    # Activations on scales that were fixed by calibration.
    INT8 = "int8"
    INT16 = "int16"
    # Activations on scales that are worked out as the program runs.
    DYNAMIC = "dynamic"
    # Quantized weights, with activations in float.
    WEIGHT_ONLY = "weight_only"


@dataclass(frozen=True)
class Delegate:
    """A part of a method that a back end compiled.

    The fields after `compile_specs` come from inside the back end's own formats. They are empty
    for a back end that etconform does not know, and for a blob that cannot be read.

    Attributes:
        backend: The name that it is registered under, such as `XnnpackBackend`.
        blob: What it was compiled to.
        compile_specs: The options that it was compiled with.
        is_understood: Whether its arithmetic and its named data are known.
        settings: What it was compiled for, under the names of `Result.settings`: `npu`,
            `system_config` and `memory_mode`, or `chipset`.
        arithmetic: The narrow kinds of arithmetic that it uses.
        scratch_bytes: The working memory that an NPU needs for it.
        fast_scratch_bytes: What it needs beside that in SRAM, where its scratch is in DRAM.
        state_bytes: The state that it keeps for itself between calls.
        data_keys: The named data that it loads, from the program or from a .ptd.
        edges: The quantization of its arguments, by their position in a call.
    """

    backend: str
    blob: Bytes = field(repr=False)
    compile_specs: Mapping[str, bytes]
    is_understood: bool = False
    settings: Mapping[str, str] = field(default_factory=dict)
    arithmetic: frozenset[Arithmetic] = frozenset()
    scratch_bytes: int | None = None
    fast_scratch_bytes: int | None = None
    state_bytes: int = 0
    data_keys: tuple[str, ...] = ()
    edges: Mapping[int, Quantization] = field(default_factory=dict)

    @property
    def blob_bytes(self) -> int:
        """The size of the blob."""
        return len(self.blob)


@dataclass(frozen=True)
class StateTensor:
    """A mutable buffer, which keeps its value from one call to the next.

    Attributes:
        spec: Its dtype, shape and dim order.
        name: Its name in the module, if the program was exported with names.
        place: The number of its arena, counted from 1, and its offset there. None if it is not
            planned, so that the application must provide it.
        initialized: Whether the program stores its first value. If not, it starts with whatever
            its memory holds.
    """

    spec: Spec
    name: str
    place: tuple[int, int] | None
    initialized: bool


@dataclass(frozen=True)
class Method:
    """One entry point of a program.

    Attributes:
        inputs: In the order in which export flattened them.
        outputs: Likewise.
        kernel_calls: The kernel of each call on the CPU, with its overload, as in `aten::add.out`.
        kernels: Those that must be registered for the method to load.
        delegate_calls: The delegate of each call, in order.
        arenas: The bytes of each block of planned memory, from arena 1 on.
        state: Its mutable buffers.
        external_tensors: The tensors that it loads from a .ptd, by name.
        runtime_bytes: An estimate of the structures that loading it builds on a 32-bit core.
    """

    inputs: tuple[MethodValue, ...]
    outputs: tuple[MethodValue, ...]
    kernel_calls: tuple[str, ...] = ()
    kernels: frozenset[str] = frozenset()
    delegate_calls: tuple[Delegate, ...] = ()
    arenas: tuple[int, ...] = ()
    state: tuple[StateTensor, ...] = ()
    external_tensors: Mapping[str, Spec] = field(default_factory=dict)
    runtime_bytes: int = 0

    @property
    def is_constant(self) -> bool:
        """Whether it only returns stored values, such as a scale or a vocabulary's size."""
        return not (self.inputs or self.kernel_calls or self.delegate_calls or self.state)

    @property
    def is_stateful(self) -> bool:
        """Whether a call can depend on the calls before it."""
        return bool(self.state) or any(call.state_bytes for call in self.delegate_calls)


@dataclass(frozen=True)
class Program:
    """The contents of a .pte.

    Attributes:
        methods: By name, the constant ones included.
        tensor_bytes: The size of the constant tensors and the first values of the state.
        delegate_bytes: The size of the delegates' blobs.
        named_data: What delegates load by name from the program itself.
        named_data_bytes: Its size. Several names may share their bytes.
    """

    methods: Mapping[str, Method]
    tensor_bytes: int
    delegate_bytes: int
    named_data: Mapping[str, Bytes] = field(repr=False)
    named_data_bytes: int

    def delegate_calls(self) -> Iterator[Delegate]:
        """Yield the delegate of each call, in all methods."""
        for method in self.methods.values():
            yield from method.delegate_calls

    @property
    def kernels(self) -> list[str]:
        """The kernels that firmware must link, sorted, without the runtime's built-in ones."""
        names = {name for method in self.methods.values() for name in method.kernels}
        return sorted(name for name in names if not name.startswith(BUILT_IN_KERNELS))

    @property
    def work_on_cpu(self) -> list[str]:
        """The kernel of each call that computes, and does not only convert or keep books."""
        calls = (name for method in self.methods.values() for name in method.kernel_calls)
        return [name for name in calls if not name.startswith(_BOOKKEEPING_KERNELS)]

    @property
    def is_quantized(self) -> bool:
        """Whether a kernel or a delegate is known to compute with quantized values."""
        return any(map(_QUANTIZED_KERNEL.search, self.kernels)) or any(
            call.arithmetic - {Arithmetic.FLOAT16} for call in self.delegate_calls()
        )

    @property
    def is_fully_read(self) -> bool:
        """Whether `is_quantized` and `needed_data` are sure, since every delegate is understood."""
        return all(call.is_understood for call in self.delegate_calls())

    @property
    def needed_data(self) -> dict[str, Spec | None]:
        """The names that .ptd files must supply, each with its spec if that is stated."""
        needed: dict[str, Spec | None] = {
            key: None
            for delegate in {id(call): call for call in self.delegate_calls()}.values()
            for key in delegate.data_keys
            if key not in self.named_data
        }
        for method in self.methods.values():
            needed |= method.external_tensors
        return needed

    @property
    def memory(self) -> dict[str, int]:
        """Bytes, under the names of `Result.memory`.

        `constants` is all that the .pte stores for its kernels and delegates. `planned` is the sum
        of one method's arenas, and `scratch` and `fast_scratch` are one delegate's, each for the
        one that needs most. Those two are absent unless a delegate states them.
        """
        memory = {
            "constants": self.tensor_bytes + self.delegate_bytes + self.named_data_bytes,
            "planned": max((sum(method.arenas) for method in self.methods.values()), default=0),
        }
        for call in self.delegate_calls():
            sizes = {"scratch": call.scratch_bytes, "fast_scratch": call.fast_scratch_bytes}
            for name, size in sizes.items():
                if size is not None:
                    memory[name] = max(size, memory.get(name, 0))
        return memory

    @property
    def pools(self) -> dict[str, int]:
        """The bytes that bare-metal firmware must set aside, under the names of `Result.pools`.

        It is empty where a delegate, such as XNNPACK's, takes its memory from the heap.
        """
        if any(call.scratch_bytes is None for call in self.delegate_calls()):
            return {}
        memory, methods = self.memory, self.methods.values()
        return {
            "method_pool": max((sum(m.arenas) + m.runtime_bytes for m in methods), default=0),
            "scratch_pool": memory.get("scratch", 0),
            "fast_scratch": memory.get("fast_scratch", 0),
        }


_QUANTIZED_KERNEL = re.compile(r"quantize|^(torchao|cortex_m)::")
# The runtime registers these itself, and no list of operators selects them.
BUILT_IN_KERNELS = (
    "executorch_prim::",
    "aten::sym_size.",
    "aten::sym_numel",
    "aten::_local_scalar_dense",
)
_BOOKKEEPING_KERNELS = (
    *BUILT_IN_KERNELS,
    "quantized_decomposed::quantize_",
    "quantized_decomposed::dequantize_",
    "dim_order_ops::",
    "aten::sym_",
    "aten::copy_",
)
