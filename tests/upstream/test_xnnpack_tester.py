"""XNNPACK's tester on our engine. Each way to a pass is broken, and seen to fail."""

import operator

import pytest
import torch
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import XNNPACKQuantizer

from harness import UsageError, VerdictError
from harness.judging.bundle_files import load_bundle, save_bundle
from harness.judging.judge import judge
from harness.results.exceptions import verdict_of
from harness.upstream import (
    Export,
    Quantize,
    RunPasses,
    Serialize,
    StageType,
    ToExecutorch,
    XnnpackTester,
)
from tests.upstream.support import DELEGATE, Add, Function, inputs, lowered, subtracting

ADD = torch.ops.aten.add.Tensor


def quantize_stage(**options):
    quantizer = XNNPACKQuantizer()
    # The batch norm patterns take seconds to export, and match nothing here.
    quantizer.SUPPORTED_PATTERNS = [x for x in quantizer.SUPPORTED_PATTERNS if "_bn" not in x.name]
    return Quantize(quantizer, **options)


@pytest.fixture(scope="module")
def sigmoid():
    """A program that meets our rule, and is not exact."""
    return lowered(XnnpackTester(Function(torch.sigmoid), inputs(1)).export())


def test_a_whole_chain_runs_the_serialized_program(recorded, tmp_path):
    tester = XnnpackTester(Add(), inputs()).export().check_node_count({ADD: 1})
    tester.to_edge_transform_and_lower().check_count({DELEGATE: 1}).to_executorch().serialize()
    tester.dump_artifact(str(tmp_path / "add.pte")).run_method_and_compare_outputs(num_runs=3)
    ((result, evidence),) = recorded
    assert (result.verdict, result.target, result.device) == ("pass", "xnnpack", "host")
    assert result.delegates == 1 and result.timings["partition"] > 0
    assert evidence.bundle.program == tester.get_artifact() == (tmp_path / "add.pte").read_bytes()
    own = [given for given in evidence.bundle.sets if given.tolerance]
    assert len({given.inputs for given in own}) == 3
    assert len(evidence.bundle.sets) == 6


def test_a_loose_tolerance_does_not_replace_the_rule():
    tester = XnnpackTester(Add(), inputs()).export()
    lowered(tester, RunPasses(pass_functions=[subtracting]))
    with pytest.raises(VerdictError, match="rule 'float'") as raised:
        tester.run_method_and_compare_outputs(atol=10, rtol=10, qtol=10)
    assert raised.value.result.verdict == "mismatch"


def test_a_tight_tolerance_is_checked_as_well_and_is_saved(sigmoid, recorded, tmp_path):
    sigmoid.run_method_and_compare_outputs()
    with pytest.raises(VerdictError, match="by more than the test's tolerance") as raised:
        sigmoid.run_method_and_compare_outputs(atol=0, rtol=0)
    assert raised.value.result.verdict == "mismatch"
    evidence = recorded[-1][1]
    save_bundle(evidence.bundle, tmp_path / "saved")
    assert judge(load_bundle(tmp_path / "saved"), evidence.output_sets).verdict == "mismatch"


def test_given_inputs_are_run_and_held_to_the_tolerance(sigmoid, recorded):
    given = (inputs(1)[0] * 3,)
    with pytest.raises(VerdictError, match="test's tolerance"):
        sigmoid.run_method_and_compare_outputs(inputs=given, atol=0, rtol=0)
    (only,) = recorded[-1][1].bundle.sets
    assert only.inputs[0].array.tolist() == given[0].tolist()
    with pytest.raises(VerdictError, match=r"invalid_case.*\n?.*axis 0"):
        sigmoid.run_method_and_compare_outputs(inputs=(torch.ones(5, 64),))


def test_the_bytes_that_the_test_serialized_are_what_runs():
    other = lowered(XnnpackTester(Function(operator.sub), inputs()).export()).serialize()

    class Swapped(Serialize):
        def run(self, artifact, inputs=None):
            self.buffer = other.get_artifact()

    tester = lowered(XnnpackTester(Add(), inputs()).export()).serialize(Swapped())
    with pytest.raises(VerdictError, match="mismatch"):
        tester.run_method_and_compare_outputs()
    assert tester.run_method_and_compare_outputs(StageType.TO_EXECUTORCH).result


def test_a_pass_that_changes_the_weights_cannot_bend_the_reference():
    def doubled(program):
        program.state_dict["weight"].data *= 2
        return program

    torch.manual_seed(0)
    tester = XnnpackTester(torch.nn.Linear(64, 4), inputs(1)).export()
    with pytest.raises(VerdictError, match="mismatch"):
        lowered(tester, RunPasses(None, [doubled])).run_method_and_compare_outputs()


def test_a_quantized_program_is_held_to_its_graph_and_the_graph_to_the_model():
    def tester(**options):
        return XnnpackTester(Add(), inputs()).quantize(quantize_stage(**options)).export()

    result = lowered(tester()).run_method_and_compare_outputs(qtol=1).result
    assert (result.target, result.rules) == ("xnnpack_int8", ("quantized_ties",))
    narrow = tester(calibration_samples=[tuple(x / 100 for x in inputs())])
    with pytest.raises(VerdictError) as raised:
        lowered(narrow).run_method_and_compare_outputs(qtol=1)
    assert raised.value.result.link == "quantized graph"


def test_a_wrong_layer_is_named():
    class Two(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = Add(), torch.nn.Sigmoid()

        def forward(self, x, y):
            return self.second(self.first(x, y))

    tester = XnnpackTester(Two(), inputs()).export()
    lowered(tester, RunPasses(pass_functions=[subtracting]))
    with pytest.raises(VerdictError) as raised:
        tester.run_method_and_compare_outputs()
    assert raised.value.result.first_departure == "first"


def test_work_on_the_cpu_passes_and_dynamic_sizes_are_drawn(recorded):
    shapes = ({0: torch.export.Dim("batch", min=2, max=50)},)
    tester = XnnpackTester(Function(torch.erf), inputs(1)).export(Export(shapes))
    tester.dynamic_shapes = shapes
    result = tester.to_edge().partition().to_executorch().run_method_and_compare_outputs(num_runs=4)
    assert result.result and result.result.delegates == 0
    assert "On the CPU" in result.result.message
    assert len({given.inputs[0].spec.shape for given in recorded[0][1].bundle.sets}) > 2


def test_a_failed_check_or_stage_raises_as_upstream_and_is_recorded(recorded):
    tester = XnnpackTester(Add(), inputs()).export()
    with pytest.raises(AssertionError, match="Expected 2"):
        tester.check_node_count({ADD: 2})
    with pytest.raises(ZeroDivisionError) as raised:
        XnnpackTester(Add(), inputs()).export().run_passes(RunPasses(None, [lambda _: 1 / 0]))
    assert verdict_of(raised.value).result.verdict == "lowering_error"
    with pytest.raises(RuntimeError):
        tester.to_edge().partition().check_not([DELEGATE])
    with pytest.raises(AssertionError, match="Invalid next stage"):
        tester.serialize()
    verdicts = [result.verdict for result, _ in recorded]
    assert verdicts == ["lowering_error", "lowering_error", "not_delegated"]


def test_a_comparison_of_graphs_can_fail_and_is_never_a_pass(recorded):
    tester = XnnpackTester(Add(), inputs()).export().to_edge().run_method_and_compare_outputs()
    assert tester.result is None and not recorded
    subtracting(tester.get_artifact().exported_program())
    with pytest.raises(AssertionError, match="does not match"):
        tester.run_method_and_compare_outputs()
    assert tester.result.verdict == "lowering_error"


@pytest.mark.parametrize(
    "options",
    [
        {"statistics_callback": print},
        {"artifact_dir": "out"},
        {"num_runs": 0},
        {"atol": float("nan")},
        {"qtol": -1},
        {"no_such_option": 1},
    ],
    ids=lambda options: next(iter(options)),
)
def test_an_argument_that_cannot_be_honoured_is_refused_by_name(sigmoid, options):
    with pytest.raises(UsageError, match=next(iter(options))):
        sigmoid.run_method_and_compare_outputs(**options)


def test_a_run_or_a_comparison_of_the_tests_own_is_refused_by_name():
    class OwnRun(ToExecutorch):
        def run_artifact(self, inputs):
            return inputs[0] + inputs[1]

    tester = XnnpackTester(Add(), inputs(), training=True).export().to_edge().partition()
    tester.to_executorch(OwnRun()).serialize()
    with pytest.raises(UsageError, match=r"OwnRun\.run_artifact"):
        tester.run_method_and_compare_outputs(StageType.TO_EXECUTORCH)
    with pytest.raises(UsageError, match="training=True"):
        tester.run_method_and_compare_outputs()
    tester._compare_outputs = lambda *_: None
    with pytest.raises(UsageError, match="_compare_outputs"):
        tester.run_method_and_compare_outputs()
