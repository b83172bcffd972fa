"""Integer inputs and outputs, data files, and inputs that are given at run time."""

import dataclasses

import pytest
import torch
from executorch.exir.passes.quantize_io_pass import QuantizeInputs, QuantizeOutputs
from torch import nn

from harness import Tester, Value, VerdictError, check
from harness.interfaces.registry import load_target
from harness.judging.bundle_files import load_bundle
from harness.judging.judge import judge
from harness.programs.pte import read_program
from harness.running.engine import run_bundle
from tests.modules import Call, randn, seeded

X = randn(5, 8)


def linear():
    return seeded(lambda: nn.Linear(8, 4))


def lowered(target, **options):
    return Tester(linear(), X, target, **options).quantize().export().to_edge().partition()


@pytest.mark.parametrize("target", ["u55", "xnnpack_int8"])
def test_integer_io_leaves_no_kernel_and_is_judged_in_steps(target, tmp_path):
    tester = lowered(target, quantized_io=True).to_executorch().run_method_and_compare_outputs()
    program = read_program(tester.program)
    forward = program.methods["forward"]
    assert not forward.kernels and "input0_scale" in program.methods
    assert {value.spec.dtype for value in (*forward.inputs, *forward.outputs)} == {"int8"}
    assert 0 < tester.result.errors["quantized graph vs float model"][0]["noise"] < 0.05

    tester.save(tmp_path)
    bundle = load_bundle(tmp_path)
    lower = [(Value.of(own.expected[0].array.clip(-127) - 1),) for own in bundle.sets]
    assert judge(bundle, lower).verdict == "mismatch"


def test_a_users_own_io_passes_act_on_the_program_that_is_judged():
    tester = lowered("xnnpack_int8", quantized_io=True).to_executorch()
    own = Tester(linear(), X, "xnnpack_int8").quantize().export().to_edge()
    own.run_passes([QuantizeInputs(None, [0]), QuantizeOutputs(None, [0])])
    assert (
        own.partition().to_executorch().run_method_and_compare_outputs().program == tester.program
    )


def test_a_wrong_scale_in_the_programs_constant_methods_fails():
    class Misstating(QuantizeInputs):
        def edge_manager_update_quant_config_method(self, index, arguments):
            super().edge_manager_update_quant_config_method(
                index, (arguments[0] * 1.05, *arguments[1:])
            )

    tester = Tester(linear(), X, "xnnpack_int8").quantize().export().to_edge()
    tester.run_passes([Misstating(None, [0])]).partition().to_executorch()
    with pytest.raises(VerdictError, match="mismatch"):
        tester.run_method_and_compare_outputs()


def test_integer_io_needs_a_quantized_module():
    result = check(linear(), X, "xnnpack", quantized_io=True)
    assert (result.verdict, "needs a quantized module" in result.message) == ("invalid_case", True)


@pytest.mark.parametrize("target", ["cpu", "xnnpack"])
def test_weights_come_from_the_data_file(target, tmp_path, monkeypatch):
    tester = lowered(target, data_file=True).to_executorch().run_method_and_compare_outputs()
    tester.save(tmp_path).save(tmp_path)
    bundle, host = load_bundle(tmp_path), load_target(target, None).devices[0]
    ((name, data),) = bundle.data.items()
    weights = linear().weight.detach().numpy()
    assert bundle.data == tester.data_files and weights.tobytes() not in bundle.program

    changed = {name: data.replace(weights.tobytes(), (weights * 1.01).tobytes())}
    (outcome,) = run_bundle(dataclasses.replace(bundle, data=changed), [host], 120)
    assert outcome.verdict == "mismatch"

    monkeypatch.setattr(host, "loads_data", False)
    assert run_bundle(bundle, [host], 120)[0].verdict == "unsupported"


def test_a_data_file_that_was_asked_for_must_be_made():
    assert check(Call(torch.sin), X, data_file=True).verdict == "lowering_error"


def test_on_cpu_any_judges_the_values_alone_and_says_what_stayed():
    result = check(Call(torch.erf), X, "xnnpack", on_cpu="any")
    assert result and "On the CPU, beside 0 delegate calls: aten.erf" in result.message
    assert check(Call(torch.erf), X, "xnnpack", on_cpu=["any"]).verdict == "not_delegated"


def test_inputs_given_at_run_time_keep_the_cache_and_the_noise_figure(entries, monkeypatch):
    def noise(inputs):
        tester = lowered("xnnpack_int8").to_executorch().run_method_and_compare_outputs(inputs)
        return tester.result.errors["quantized graph vs float model"][0]["noise"]

    cold = [noise(X), noise(X * 5)]
    assert cold[0] < 0.05 < cold[1]
    monkeypatch.setattr("harness.testing.case_run.CaseRun._make_bundle", None)
    assert [noise(X), noise(X * 5)] == cold
