"""Green means that the work was done, and each verdict names the party at fault."""

import re
from unittest import mock

import pytest
import torch
from torch import nn
from torch.fx.passes.infra.pass_base import PassResult

from harness import Tester, UsageError, Verdict, VerdictError, check
from tests.modules import Call, depthwise, randn
from tests.support import BIN, run


def verdict_of(run):
    with pytest.raises(VerdictError) as raised:
        run()
    return raised.value.result.verdict, raised.value.result.stage


def finish(chain):
    return chain.to_executorch().run_method_and_compare_outputs().result


def test_a_quantizer_that_does_nothing_fails():
    from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import XNNPACKQuantizer

    with mock.patch.object(XNNPACKQuantizer, "annotate", lambda self, model: model):
        result = check(*depthwise(), "xnnpack_int8")
    assert (result.verdict, result.stage) == ("lowering_error", "quantize")
    own = Tester(*depthwise(), "xnnpack")
    assert verdict_of(lambda: own.quantize(XNNPACKQuantizer())) == ("lowering_error", "quantize")


def test_what_a_target_declares_that_it_cannot_quantize_is_unsupported():
    result = check(nn.Sequential(nn.Tanh(), nn.ReLU()), randn(5), "xnnpack_int8")
    assert (result.verdict, result.stage) == ("unsupported", "quantize")


def test_a_wrapped_error_is_summed_up_by_its_cause():
    def failing(graph):
        raise RuntimeError("A pass failed") from ValueError("No such rank")

    with pytest.raises(VerdictError) as raised:
        Tester(nn.Tanh(), randn(5)).export().run_passes([failing])
    assert raised.value.result.main_line == "ValueError: No such rank"


def test_the_quantizer_can_be_skipped_on_purpose():
    assert finish(Tester(nn.Tanh(), randn(5), "xnnpack_int8").export().to_edge().partition())


def test_only_a_pass_is_true():
    assert [verdict for verdict in Verdict if verdict] == [Verdict.PASS]
    passed = check(nn.Tanh(), randn(5))
    assert passed
    assert not passed.model_copy(update={"differs_from": ("fvp",)})
    assert not check(Call(lambda x: None), randn(5))


def test_work_left_on_the_cpu_hides_no_graver_verdict():
    from executorch.backends.xnnpack.operators import op_add, op_sub

    module = Call(lambda x: torch.erf(x + x))
    sound = check(module, randn(8), "xnnpack")
    with mock.patch.object(op_add, "XNNAdd", op_sub.XNNSubtract):
        broken = check(module, randn(8), "xnnpack")
    assert (sound.verdict, sound.device, broken.verdict) == ("not_delegated", "host", "mismatch")
    assert "aten.erf" in broken.message


def test_settings_are_those_that_were_compiled():
    from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner

    wanted = {"system_config": "Ethos_U55_Deep_Embedded", "memory_mode": "Sram_Only"}
    partitioner = EthosUPartitioner(EthosUCompileSpec("ethos-u55-64", **wanted))
    chain = Tester(*depthwise(), "u55").quantize().export().to_edge().partition(partitioner)
    assert finish(chain).settings == {"npu": "ethos-u55-64", **wanted}


def test_a_compiler_that_ignores_the_settings_fails():
    from executorch.backends.arm.ethosu import EthosUCompileSpec

    real = EthosUCompileSpec._build_compiler_flags

    def flags(**arguments):
        return [flag.replace("u55-128", "u55-32") for flag in real(**arguments)]

    with mock.patch.object(EthosUCompileSpec, "_build_compiler_flags", staticmethod(flags)):
        result = check(*depthwise(), "u55")
    assert (result.verdict, result.settings["npu"]) == ("lowering_error", "ethos-u55-32")


def test_an_error_in_to_edge_is_named_so_without_partition():
    def broken(graph):
        raise KeyError

    chain = Tester(nn.Tanh(), randn(5)).export().to_edge().run_passes([broken])
    assert verdict_of(chain.to_executorch) == ("lowering_error", "to_edge")


def test_an_error_in_export_is_not_the_quantizers():
    result = check(Call(lambda x: x if x.sum() > 0 else -x), randn(5), "xnnpack_int8")
    assert (result.verdict, result.stage) == ("lowering_error", "export")


def test_calibration_data_that_the_module_refuses_is_the_cases_fault():
    result = check(nn.Linear(4, 4), randn(2, 4), "xnnpack_int8", calibration=[randn(2, 5)])
    assert result.verdict == "invalid_case"


def test_an_error_in_our_references_is_ours():
    with mock.patch("harness.references.references.References.input_set", side_effect=KeyError):
        result = check(nn.Tanh(), randn(5))
    assert (result.verdict, result.stage) == ("infra_error", "reference")


def test_a_pass_may_take_the_exported_program():
    from executorch.backends.xnnpack._passes.fuse_batch_norm import FuseBatchNormPass

    module = nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3))
    module[1].running_mean += 1
    chain = Tester(module, randn(1, 2, 5, 5)).export().to_edge().run_passes([FuseBatchNormPass])
    assert finish(chain.check_not(["aten._native_batch_norm_legit_no_training"]))


def test_a_pass_that_needs_another_argument_is_refused():
    class Scale:
        def __init__(self, factor):
            self.factor = factor

        def __call__(self, graph):
            return PassResult(graph, False)

    with pytest.raises(UsageError, match="needs the argument 'factor'"):
        Tester(nn.Tanh(), randn(5)).export().run_passes([Scale])


IDLE_TESTS = """
import torch
from harness import Tester
from harness import check

def chain():
    return Tester(torch.nn.Tanh(), torch.arange(4.0)).export().to_edge()

def test_stops(): chain().to_executorch().run_method_and_compare_outputs
def test_never_starts(): Tester(torch.nn.Tanh(), torch.arange(4.0))
def test_checks_the_graph(): chain().check("aten.tanh")
def test_runs(): chain().to_executorch().run_method_and_compare_outputs()
def test_asserts(): assert check(torch.nn.Linear(2, 2), torch.ones(3))
"""


def test_a_chain_that_does_nothing_skips_its_test(tmp_path):
    (tmp_path / "test_idle.py").write_text(IDLE_TESTS)
    done = run(BIN / "pytest", "-v", "test_idle.py", cwd=tmp_path)
    outcomes = dict(re.findall(r"::test_(\w+) ([A-Z]+)", done.stdout))
    assert outcomes == {
        "stops": "SKIPPED",
        "never_starts": "SKIPPED",
        "checks_the_graph": "PASSED",
        "runs": "PASSED",
        "asserts": "FAILED",
    }, done.stdout
