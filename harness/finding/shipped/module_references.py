"""Works out what a shipped program should return, from the module that it was exported from."""

import dataclasses
from dataclasses import dataclass

from harness.core.errors import UsageError
from harness.core.verdicts import Failure, Stage
from harness.finding.attempts import Model, TargetSetup, make_tester
from harness.graphs import fx
from harness.judging.rules import EXACT
from harness.lowering.stages import Step
from harness.lowering.state import LoweringState
from harness.references.expected import ExpectedOutputs, expected_outputs


@dataclass(frozen=True)
class ModuleOutputs:
    """What a module makes of its calls.

    Attributes:
        expected: Its outputs, with their references and rules.
        is_quantized: Whether it holds its own quantize steps.
        is_lowered_graph: Whether it computes as the program does. If not, `expected` holds only
            the user's own inputs, and its rules mean nothing.
    """

    expected: ExpectedOutputs
    is_quantized: bool
    is_lowered_graph: bool


@dataclass(frozen=True)
class RunModule(Step[ModuleOutputs]):
    """Runs the module for a program that was lowered elsewhere.

    Attributes:
        quantized: Whether the program computes with quantized values.
        in_half: Whether a delegate of it computes in float16.
        scales_by_rows: Whether XNNPACK takes its dynamic scales, which it does for each row.
    """

    stage = Stage.REFERENCE
    quantized: bool
    in_half: bool
    scales_by_rows: bool

    def _run(self, state: LoweringState) -> ModuleOutputs:
        graphs = [method.float_export.graph_module for method in state.methods.values()]
        is_quantized = any("quantize" in name for graph in graphs for name in fx.operators(graph))
        has_half = any(
            str(getattr(node.meta.get("val"), "dtype", "")) == "torch.float16"
            for graph in graphs
            for node in graph.graph.nodes
        )
        is_lowered_graph = (is_quantized or not self.quantized) and (has_half or not self.in_half)
        scenarios = state.scenarios
        examples, notes = scenarios.examples, scenarios.notes
        if not is_lowered_graph:
            # No bounds are needed. Derived inputs may lie outside what was calibrated on.
            state.rule = EXACT.name
            if not state.model.calls:
                examples, notes = scenarios.given_at_run_time(state.model.examples, repeat=True), []
        references = state.references()
        if not self.scales_by_rows:
            for own, graph in zip(references.values(), graphs, strict=True):
                own.follow_partition(graph)
        has_state = bool(state.state_buffers)
        expected = expected_outputs(references, examples, {}, state.rule, has_state=has_state)
        expected = dataclasses.replace(expected, notes=(*expected.notes, *notes))
        return ModuleOutputs(expected, is_quantized, is_lowered_graph)


def run_module(model: Model, setup: TargetSetup, step: RunModule) -> ModuleOutputs:
    """Run `step` on `model`, in a child process.

    Raises:
        UsageError: The module does not run or export, so it gives no references.
    """
    case_run = make_tester(model, setup)._case_run
    try:
        return case_run.run_stage(step)
    except Failure as failure:
        raise UsageError(
            f"The module gives no references, at the stage {failure.stage}: {failure.message}\n"
            "Mend that, or give --expected in place of --model"
        ) from None
    finally:
        case_run.session.release_worker()
