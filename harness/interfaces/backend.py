"""The lowering half of a target."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from harness.core.values import Values
from harness.interfaces.device import Device, Job


@dataclass(frozen=True)
class Estimates:
    """What a compiler expects a program to cost. None of it is measured.

    Attributes:
        totals: Figures by name, such as `cycles`, summed over the program's delegates.
        layer_cycles: The cycles of each module path, in the order of execution.
    """

    totals: Mapping[str, int | float]
    layer_cycles: Mapping[str, int]


@dataclass(frozen=True)
class Trace:
    """Where a failure comes from: the module's path if one can be named, and what to tell users."""

    module: str | None
    text: str


class Tracer(ABC):
    """Follows a device's failure back into the compiled delegates. It must pickle."""

    @abstractmethod
    def trace(self, job: Job, output_sets: Sequence[Values] | None, is_emulated: bool) -> Trace:
        """Find where `job` goes wrong.

        Args:
            job: What the device was given.
            output_sets: Its outputs, which depart from the TOSA graph's. None if it gave none.
            is_emulated: Whether the device's delegates ran on etconform's own emulator.
        """


@dataclass(frozen=True)
class TosaGraphs:
    """The TOSA graphs that a program's delegates were compiled from."""

    # Runs the program with the reference model in place of each delegate. It must pickle.
    device: Device
    # The rule that holds the real device to it.
    rule: str
    tracer: Tracer | None = None


@dataclass(frozen=True)
class Rejection:
    """A partitioner's reason for not taking one node of a graph."""

    # As in `aten.convolution.default`.
    operator: str
    # The call in the user's module that the node came from: its module's path, and its own name.
    source: tuple[str, str]
    reason: str


class Backend:
    """The ExecuTorch objects that lower a model for one target.

    A subclass sets `delegates = True`, and returns its own objects from `partitioner`, `quantizer`
    and `edge_config`. Every method is optional: the base class neither quantizes nor delegates, so
    its programs run on the CPU kernels. Each case gets a new instance.

    Attributes:
        delegates: Whether the back end must take the model's work off the CPU.
        folds_weights: Whether `convert_pt2e` stores the weights quantized. If not, it leaves a
            quantize step after each.
        computes_in_half: Whether the device rounds float32 values to float16, although the graph
            does not say so. The error bounds then allow for that.
        quantizes_io_in_delegate: Whether the partitioner takes the steps that quantize the inputs
            and dequantize the outputs. `quantized_io` then removes them before it partitions.
        tanh_from_exponentials: Whether the device computes a float32 `tanh` as a quotient of
            exponentials, whose error stays as the result nears zero. The bounds then allow for it.
    """

    delegates = False
    folds_weights = True
    computes_in_half = False
    quantizes_io_in_delegate = False
    tanh_from_exponentials = False

    def quantizer(self, per_channel: bool | None) -> Any | None:
        """Return a configured PT2E quantizer, or None if programs stay in floating point.

        `per_channel` says whether weights get a scale for each channel. None leaves it open.
        """
        return None

    def prune_quantizer_patterns(self, quantizer: Any, operators: Collection[str]) -> str | None:
        """Remove the patterns that cannot match `operators`, and name that shortcut if taken."""
        return None

    def before_edge(self, exported: Any) -> Any:
        """Run the back end's own passes ahead of `to_edge`, and return the ExportedProgram."""
        return exported

    def missing_compiler(self) -> str | None:
        """Return what `partitioner` lacks and how to get it, or None. Earlier stages still run."""
        return None

    def partitioner(self) -> Any | None:
        """Return the ExecuTorch partitioner that delegates to this back end, or None."""
        return None

    def declared_operators(self) -> Collection[str]:
        """Return the operators that the partitioner says it takes, such as `aten.add.Tensor`.

        `etconform coverage` holds a run to them. Read them from the partitioner's own tables, so
        that a new operator shows as a gap.
        """
        return ()

    def edge_config(self) -> Any | None:
        """Return the EdgeCompileConfig for `to_edge`, or None for the default."""
        return None

    def source(self, per_channel: bool | None) -> str | None:
        """Return Python that sets `quantizer` and `partitioner` without etconform, or None.

        Reproducers include it. It may also define `run(edge, inputs)` to stand in for the device.
        """
        return None

    def warm_up(self) -> None:
        """Fill caches in the process that cases are forked from, without running a compiler."""

    def partitioning(self) -> contextlib.AbstractContextManager[object]:
        """Return a context manager that is held while the delegates are compiled."""
        return contextlib.nullcontext()

    def rejections(self) -> Sequence[Rejection]:
        """Return the reasons that the partitioner gave during `partitioning`."""
        return ()

    def compiled_settings(self, delegates: Sequence[Any]) -> Mapping[str, str | int]:
        """Return the settings that the lowered modules `delegates` were really compiled for."""
        return {}

    def estimates(self, delegates: Sequence[Any]) -> Estimates | None:
        """Return the compiler's estimates for the lowered modules `delegates`, if it gives any."""
        return None

    def tosa_graphs(self, blobs: Collection[bytes]) -> TosaGraphs | None:
        """Return the TOSA graphs behind the delegates' `blobs`, or None if there are none."""
        return None

    def partitioner_for_probes(self, partitioner: Any) -> Any:
        """Return what takes the place of `partitioner` in the program that shows each layer."""
        return partitioner

    def device_for_probes(self) -> Device | None:
        """Return what runs that program, for a back end whose devices follow `tosa_graphs`."""
        return None


def joined_settings(settings: Iterable[Mapping[str, str]]) -> dict[str, str]:
    """Merge several delegates' settings into one table, listing all the values that differ."""
    tables = list(settings)
    names = dict.fromkeys(name for table in tables for name in table)
    return {name: ", ".join(dict.fromkeys(table[name] for table in tables)) for name in names}
