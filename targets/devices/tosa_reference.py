"""Arm's TOSA reference model as a device."""

import importlib
import importlib.util
import os
from collections.abc import Mapping, Sequence

import numpy as np

from harness.core.toolchain import toolchain
from harness.core.values import Array, Value
from harness.core.verdicts import Failure, Link, Verdict
from harness.interfaces.device import DeviceKind, Execution, Job
from harness.targets.devices.delegate_worker import DelegateWorker
from harness.targets.devices.host import Host
from harness.targets.runner.client import DelegateCall, foreign_delegate

_child = DelegateWorker("The TOSA reference model", "tosa_reference_model")


class TosaReference(Host):
    """Runs a program on this machine, with the TOSA reference model for its delegates.

    `graphs` maps the blobs of other back ends to the TOSA graphs that stand in for them.
    """

    name = "tosa_reference"
    link = Link.TOSA_GRAPH

    def __init__(self, graphs: Mapping[bytes, bytes] | None = None) -> None:
        self._graphs = graphs or {}

    @property
    def kind(self) -> DeviceKind:
        """Return `simulated`."""
        return DeviceKind.SIMULATED

    def missing(self) -> str | None:
        """Return what is lacking of the reference model or the runner's tools, or None."""
        if importlib.util.find_spec("tosa_reference_model") is None:
            return "the TOSA reference model was not found; run `pip install 'executorch[ethos-u]'`"
        return super().missing()

    def describe(self) -> str:
        """Return the reference model's name and version."""
        return f"Arm's TOSA reference model {toolchain().get('tosa-tools', '')}"

    def run(self, job: Job) -> Execution:
        """Run `job`, with the reference model in a child process. Raises Failure."""
        # Here, so that the forked child inherits them and a patch to them is seen.
        for module in ("tosa_reference_model", "tosa.TosaGraph"):
            importlib.import_module(module)
        return _child.run(job, [self._evaluate] * len(job.input_sets))

    def _evaluate(self, call: DelegateCall) -> Sequence[bytes]:
        from tosa.TosaGraph import TosaGraph

        graph = call.blob if call.backend == "TOSABackend" else self._graphs.get(call.blob)
        if graph is None:
            raise foreign_delegate("The TOSA reference model", call.backend)
        count = TosaGraph.GetRootAs(graph).Regions(0).Blocks(0).InputsLength()
        outputs = evaluate_graph(graph, call.arguments[:count])
        if count + len(outputs) != len(call.arguments):
            raise Failure(
                Verdict.RUNTIME_ERROR,
                f"The TOSA graph has {count} inputs and {len(outputs)} outputs, "
                f"but the program passes it {len(call.arguments)} tensors",
            )
        return [output.tobytes() for output in outputs]


def evaluate_graph(graph: bytes, inputs: Sequence[Value]) -> list[Array]:
    """Run the reference model in this process, which it may abort. Raises Failure."""
    import tosa_reference_model as model

    # Or the model attaches gdb to itself over each graph that it refuses, for 20 seconds.
    os.environ["TOSA_MODEL_NO_BACKTRACE"] = "1"
    try:
        outputs, status = model.run(graph, [_stored(value) for value in inputs])
    except (ValueError, RuntimeError) as error:
        raise Failure(Verdict.RUNTIME_ERROR, f"The TOSA graph was refused: {error}") from None
    if status != model.GraphStatus.TOSA_VALID:
        raise Failure(Verdict.RUNTIME_ERROR, f"The TOSA graph was refused: {status.name}")
    return list(outputs)


def _stored(value: Value) -> Array:
    """Return a tensor as it lies in memory, so a channels-last one has the shape NHWC."""
    array = value.array.transpose(value.spec.dim_order)
    # The model takes the types that NumPy lacks as plain bits.
    return np.array(array.view(f"u{array.itemsize}") if array.dtype.kind == "V" else array)
