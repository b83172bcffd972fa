import pytest
import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import (
    EdgeProgramManager,
    ExecutorchProgramManager,
    to_edge_transform_and_lower,
)
from executorch.exir.dialects._ops import ops as exir_ops
from executorch.exir.pass_base import ExportPass
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from harness import StageOrderError, Tester, UsageError, Verdict, VerdictError, check
from harness.interfaces.registry import target_names
from tests.modules import Call, depthwise, randn, seeded
from tests.support import ON_1_5

U85 = EthosUCompileSpec("ethos-u85-128", "Ethos_U85_SYS_DRAM_Mid", "Shared_Sram")


def finish(tester):
    return tester.to_edge().partition().to_executorch()


def u85_quantizer(**options):
    return EthosUQuantizer(U85).set_global(get_symmetric_quantization_config(**options))


class Replace(ExportPass):
    def __init__(self, old, new):
        super().__init__()
        self.old, self.new = old, new

    def call_operator(self, op, args, kwargs, meta):
        return super().call_operator(self.new if op == self.old else op, args, kwargs, meta)


# tests/targets/boards has the Exynos targets, which need Samsung's compiler or its stand-in.
@pytest.mark.parametrize("target", [name for name in target_names() if "exynos" not in name])
def test_check_runs_and_compares_on_every_target(target, capfd):
    module, inputs = depthwise()
    if target == "xnnpack_dynamic":
        # It quantizes no depthwise convolution.
        sizes = (module.in_channels, module.out_channels, module.kernel_size)
        module = nn.Conv2d(*sizes, module.stride, module.padding)
    result = check(module, inputs, target=target)
    assert result.verdict == "pass", result.message
    assert (result.stage, result.target) == ("compare", target)
    assert result.device in ("host", "tosa_reference", "emulator")
    assert "1944 elements of 3 input sets" in result.message
    assert ("device vs TOSA graph" in result.errors) == (result.device == "emulator")
    assert capfd.readouterr() == ("", "")


def test_the_chain_with_its_checks():
    tester = (
        Tester(*depthwise(), target="u85")
        .quantize()
        .check(["quantized_decomposed.quantize_per_tensor"])
        .export()
        .check_count({"torch.ops.aten.conv2d.default": 1, torch.ops.aten.conv1d.default: 0})
        .to_edge()
        .check(["aten.convolution", "executorch_exir_dialects_edge__ops_aten_convolution_default"])
        .check([exir_ops.edge.aten.convolution.default])
        .partition()
        .check_not(["aten.convolution"])
        .check_count({"executorch_call_delegate": 1})
        .check_count({"torch.ops.higher_order.executorch_call_delegate": 1})
        .to_executorch()
        .run_method_and_compare_outputs()
    )
    assert tester.result.verdict is Verdict.PASS
    assert "Ethos_U85" in tester.log


@pytest.mark.parametrize(
    ("method", "argument"),
    [("check", ["aten.add"]), ("check_not", "aten.conv2d"), ("check_count", {"aten.conv2d": 2})],
)
def test_a_failed_check_lists_the_graph(method, argument):
    with pytest.raises(AssertionError, match=r"The graph holds: aten\.conv2d\.default") as raised:
        getattr(Tester(*depthwise()).export(), method)(argument)
    assert raised.value.result.stage == "export"


def test_the_program_is_what_the_plain_calls_make_for_xnnpack():
    module, inputs = depthwise()
    exported = torch.export.export(module.eval(), inputs)
    plain = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()])
    tester = Tester(module, inputs, target="xnnpack").export().to_edge().check("aten.convolution")
    assert tester.partition().to_executorch().program == plain.to_executorch().buffer
    in_one_call = Tester(module, inputs, target="xnnpack").export().to_edge_transform_and_lower()
    assert in_one_call.to_executorch().program == tester.program


def test_the_program_is_what_the_plain_calls_make_for_u85_and_the_older_route_differs():
    module, inputs = seeded(lambda: nn.Sequential(nn.Linear(8, 8), nn.SiLU())), (randn(4, 8),)
    graph = torch.export.export(module.eval(), inputs).module(check_guards=False)
    prepared = prepare_pt2e(graph, u85_quantizer())
    prepared(*inputs)
    exported = torch.export.export(convert_pt2e(prepared), inputs)
    plain = to_edge_transform_and_lower(exported, partitioner=[EthosUPartitioner(U85)])
    program = finish(Tester(module, inputs, target="u85").quantize().export()).program
    assert program == plain.to_executorch().buffer

    older = Tester(module, inputs, target="u85").quantize().export().to_edge()
    with pytest.raises(VerdictError) as raised:
        older.partition(legacy_to_backend=True).to_executorch().run_method_and_compare_outputs()
    assert raised.value.result.verdict == ("lowering_error" if ON_1_5 else "not_delegated")


def test_the_older_route_runs():
    tester = Tester(*depthwise(), target="xnnpack").export().to_edge()
    tester.partition(legacy_to_backend=True).to_executorch().run_method_and_compare_outputs()
    assert tester.result.verdict is Verdict.PASS


@pytest.mark.parametrize(
    "misuse",
    [
        lambda tester: tester.to_edge(),
        lambda tester: tester.export().quantize(),
        lambda tester: tester.export().export(),
        lambda tester: tester.export().partition(),
        lambda tester: tester.export().to_edge().to_edge_transform_and_lower(),
        lambda tester: tester.export().to_edge().run_method_and_compare_outputs(),
        lambda tester: tester.export().program,
        lambda tester: tester.export().artifact("partition"),
        lambda tester: tester.run_passes([]),
        lambda tester: tester.check(["aten.add"]),
        lambda tester: tester.save("anywhere"),
    ],
)
def test_a_stage_out_of_order_is_an_error(misuse):
    with pytest.raises(StageOrderError, match=r"The order is|has not run"):
        misuse(Tester(*depthwise()))


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"target": "U85"}, "Did you mean 'u85'"),
        ({"device": "emulator"}, "Choose from: board, host"),
        ({"rule": "loose"}, "Choose from: close, exact"),
        ({"inputs": 1}, "must be a tuple"),
        ({"module": nn.ReLU}, "an instance of torch.nn.Module"),
        ({"deadline": -1}, "positive number"),
    ],
)
def test_bad_arguments_name_the_remedy(options, remedy):
    with pytest.raises(UsageError, match=remedy):
        Tester(**{"module": nn.ReLU(), "inputs": (randn(2),)} | options)


def test_each_stage_has_its_artifact():
    tester = finish(Tester(*depthwise(), target="tosa_int").quantize().export())
    assert isinstance(tester.artifact("quantize"), torch.fx.GraphModule)
    assert isinstance(tester.artifact("export"), torch.export.ExportedProgram)
    assert "convolution" in str(tester.artifact("to_edge").exported_program().graph)
    assert isinstance(tester.artifact("partition"), EdgeProgramManager)
    assert isinstance(tester.artifact(), ExecutorchProgramManager)
    assert tester.artifact().buffer == tester.program


@pytest.mark.parametrize("dialect", ["aten", "edge"])
def test_passes_run_and_are_held_to_the_module(dialect):
    aten = torch.ops.aten if dialect == "aten" else exir_ops.edge.aten
    tester = Tester(Call(torch.add), (randn(8), randn(8, seed=2))).export()
    wrong = [Replace(aten.add.Tensor, aten.sub.Tensor)]
    if dialect == "aten":
        tester.run_passes(wrong).to_edge()
    else:
        tester.to_edge().run_passes(wrong)
    tester.check("aten.sub").check_not("aten.add").partition().to_executorch()
    with pytest.raises(VerdictError) as raised:
        tester.run_method_and_compare_outputs()
    assert raised.value.result.verdict is Verdict.MISMATCH


def test_a_pass_that_changes_weights_in_place_cannot_bend_the_reference():
    class Doubling(XnnpackPartitioner):
        def ops_to_not_decompose(self, program):
            for weight in program.state_dict.values():
                weight.data.mul_(2)
            return super().ops_to_not_decompose(program)

    tester = Tester(*depthwise(), target="xnnpack").export().to_edge().partition(Doubling())
    with pytest.raises(VerdictError, match="mismatch"):
        tester.to_executorch().run_method_and_compare_outputs()


def test_a_custom_quantizer_and_partitioner_are_used():
    tester = Tester(*depthwise(), target="u85").quantize(u85_quantizer(is_per_channel=False))
    tester.check_not("dequantize_per_channel").export().to_edge()
    spec = EthosUCompileSpec("ethos-u85-512", memory_mode="Sram_Only")
    tester.partition(EthosUPartitioner(spec)).to_executorch().run_method_and_compare_outputs()
    assert b"ethos-u85-512" in tester.program


def test_calibration_data_unlike_the_inputs_breaks_the_quantized_graph():
    module, (image,) = depthwise()
    result = check(
        module, (image,), "tosa_int", calibration=(image * size for size in (0.01, 0.02))
    )
    assert (result.verdict, result.link) == ("mismatch", "quantized graph")
    assert check(module, (image,), "tosa_int", calibration=[image * 2]).verdict == "pass"


@pytest.mark.parametrize("target", ["cpu", "xnnpack"])
def test_dynamic_shapes_run_below_their_bound(target):
    shapes = ({0: torch.export.Dim("batch", max=16)},)
    module = seeded(lambda: nn.Linear(8, 4))
    tester = finish(Tester(module, (randn(9, 8),), target, dynamic_shapes=shapes).export())
    assert "128 elements of 4 input sets" in tester.run_method_and_compare_outputs().result.message
    assert "12 elements" in tester.run_method_and_compare_outputs((randn(3, 8),)).result.message
    with pytest.raises(VerdictError, match="invalid_case"):
        tester.run_method_and_compare_outputs((randn(17, 8),))


def test_a_target_declares_what_it_lacks():
    result = check(*depthwise(), "u85", dynamic_shapes=({0: torch.export.Dim.AUTO},))
    assert (result.verdict, result.device) == ("unsupported", None)


def test_work_left_on_the_cpu_is_not_delegated_unless_the_case_allows_it():
    module = Call(lambda x: torch.cumsum(x + x, 0))
    result = check(module, (randn(4, 4),), "xnnpack")
    assert (result.verdict, result.stage, result.device) == ("not_delegated", "partition", "host")
    assert "aten.cumsum" in result.message
    assert check(module, (randn(4, 4),), "xnnpack", on_cpu=["aten.cumsum"]).verdict == "pass"
    two = check(module, (randn(4, 4),), "xnnpack", on_cpu=["aten.cumsum"], delegates=2)
    assert two.verdict == "not_delegated"


def test_skipping_the_partitioner_is_no_pass():
    tester = Tester(*depthwise(), target="u85").quantize().export().to_edge().to_executorch()
    with pytest.raises(VerdictError, match="not_delegated"):
        tester.run_method_and_compare_outputs()


@pytest.mark.parametrize(
    ("function", "verdict", "stage"),
    [
        (lambda x: x @ x[:, :2].T, "invalid_case", "eager"),
        (lambda x: None, "invalid_case", "eager"),
        (lambda x: x * 0, "invalid_case", "compare"),
        (lambda x: x + 1 if x.sum() > 0 else x, "lowering_error", "export"),
        (lambda x: torch.linalg.qr(x)[0], "lowering_error", "to_edge"),
    ],
)
def test_check_returns_a_verdict_and_its_stage(function, verdict, stage):
    result = check(Call(function), (randn(4, 4),))
    assert (result.verdict, result.stage) == (verdict, stage), result.message


def test_nested_and_changed_inputs_and_outputs():
    def function(pair, scale, total):
        total.add_(pair["a"])
        return {"sum": pair["a"] + pair["b"] * scale, "best": [total.argmax(), 3, None]}

    inputs = ({"a": randn(5), "b": randn(5, seed=2)}, 2.5, randn(5, seed=3))
    result = check(Call(function), inputs)
    assert result.verdict == "pass", result.message
    assert result.rules == ("float", "float", "exact", "exact", "exact")
    assert torch.equal(inputs[2], randn(5, seed=3))


def test_derived_inputs_stay_in_the_modules_domain():
    probabilities = torch.tensor([0.0, 0.5, 0.25, 1.0])
    result = check(Call(lambda x: (x[1:] * x[1:]).log()), (probabilities,))
    assert result.verdict == "pass", result.message


def test_the_callers_module_and_generator_are_left_alone():
    module = seeded(lambda: nn.Sequential(nn.Conv2d(2, 2, 1), nn.BatchNorm2d(2), nn.Dropout()))
    state = torch.get_rng_state()
    for isolate in (True, False):
        assert check(module, (randn(1, 2, 4, 4),), "tosa_int", isolate=isolate).verdict == "pass"
    assert module.training
    assert torch.equal(state, torch.get_rng_state())


def test_a_temporary_folder_with_a_space_does_not_upset_vela(tmp_path, monkeypatch):
    folder = tmp_path / "my files"
    folder.mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    assert check(*depthwise(), "u55").verdict == "pass"


def test_the_lab_file_sets_the_npu(tmp_path):
    lab = tmp_path / "lab.toml"
    lab.write_text('[npu.u85]\nmacs = 1024\nmemory_mode = "Dedicated_Sram_384KB"\n')
    tester = finish(Tester(*depthwise(), "u85", lab=lab).quantize().export())
    assert b"--accelerator-config=ethos-u85-1024" in tester.program
    assert tester.run_method_and_compare_outputs().result.settings["npu"] == "ethos-u85-1024"


def test_the_reference_model_starts_no_debugger_over_a_graph_that_it_refuses(tmp_path, monkeypatch):
    (gdb := tmp_path / "gdb").write_text('#!/bin/sh\n: > "$0.ran"\n')
    gdb.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    result = check(Call(lambda: torch.arange(1, 1, 2, dtype=torch.int32)), (), "tosa_fp")
    assert result.message.startswith("The TOSA graph was refused")
    assert not (tmp_path / "gdb.ran").exists()
