"""The optional stages that run graph passes: the user's own, and those for integer I/O."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from harness.core.errors import UsageError
from harness.core.verdicts import Failure, Stage, Verdict
from harness.graphs import fx
from harness.judging.bundle import FORWARD
from harness.lowering.stages import Step
from harness.lowering.state import LoweringState


@dataclass(frozen=True)
class RunPasses(Step[None]):
    """Runs passes on each method's graph, or at `to_edge` queues them for the edge program."""

    stage: Stage
    passes: Sequence[Any]

    def _run(self, state: LoweringState) -> None:
        from harness.lowering.integer_io import IntegerIoPass, is_io_pass
        from harness.lowering.passes import for_edge, instantiate

        for given in self.passes:
            if is_io_pass(given):
                if self.stage is Stage.EXPORT:
                    raise UsageError(f"{type(given).__name__} comes after to_edge or partition")
                state.forward.io_passes.append(IntegerIoPass(given))
                _on_edge(self.stage, state, {FORWARD: state.forward.io_passes[-1]})
            elif self.stage is not Stage.EXPORT:
                _on_edge(self.stage, state, {name: for_edge(given) for name in state.methods})
            else:
                for method in state.methods.values():
                    # Private, but the only way to keep the signature in step with the graph.
                    instance = instantiate(given, method.exported)
                    method.exported = method.exported._transform_do_not_use(instance)


@dataclass(frozen=True)
class QuantizeIo(Step[None]):
    """Makes each method take and return integers in place of floats, at `stage`."""

    stage: Stage

    def _run(self, state: LoweringState) -> None:
        from harness.lowering.integer_io import IntegerIoPass

        if state.backend.quantizes_io_in_delegate != (self.stage is Stage.TO_EDGE):
            return
        if not any(
            "quantize" in name for name in fx.operators(state.forward.exported.graph_module)
        ):
            message = "quantized_io needs a quantized module. Choose a target that quantizes"
            raise Failure(Verdict.INVALID_CASE, message)
        passes = {
            name: IntegerIoPass(None, None if name == FORWARD else name) for name in state.methods
        }
        for name, given in passes.items():
            state.methods[name].io_passes.append(given)
        _on_edge(self.stage, state, passes)


def _on_edge(stage: Stage, state: LoweringState, passes: Mapping[str, Any]) -> None:
    """Run a pass on each method's partitioned graph, or queue it if there is none yet."""
    if stage is Stage.PARTITION:
        state.edge = state.edge.transform({name: [given] for name, given in passes.items()})
    else:
        for name, given in passes.items():
            state.methods[name].edge_passes.append(given)
