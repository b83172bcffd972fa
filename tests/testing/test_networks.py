"""Networks that are really lowered, probed and judged layer by layer."""

import weakref

import pytest
import torch
from torch import nn
from torch.fx.passes.infra.pass_base import PassResult

from harness import Tester, VerdictError, check
from harness.core.errors import UsageError
from harness.graphs.layers import module_path
from harness.interfaces.registry import load_target, pick_devices
from harness.judging.bundle_files import load_bundle
from harness.running.engine import run_bundle
from harness.testing.accuracy import top1_agreement
from tests.modules import Call, randn, seeded, swaying_network
from tests.support import ROOT


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2d(8, 8, 3, padding=1), nn.Conv2d(8, 8, 1)

    def forward(self, x):
        y = self.conv2(self.conv1(x).relu_())
        y += x
        return y


def residual():
    return nn.Sequential(Block(), Block()), (randn(1, 8, 8, 8),)


def gain_in(path, gain):
    """A pass that scales one layer's stored weights, as a faulty compiler might."""

    class Gain:
        def __init__(self, program):
            (node,) = (x for x in program.graph.nodes if "conv" in x.name and is_layer(x))
            weight = node.args[1]
            if weight.op == "placeholder":
                scaled = program.state_dict[f"{path}.weight"] * gain
                program.state_dict[f"{path}.weight"] = nn.Parameter(scaled.detach())
            else:
                weight.update_arg(1, weight.args[1] * gain)

        def __call__(self, graph):
            graph.recompile()
            return PassResult(graph, True)

    def is_layer(node):
        return node.op == "call_function" and module_path(node) == path

    return Gain


def planted(target, path, gain):
    tester = Tester(*seeded(residual), target).quantize(per_channel=False).export()
    with pytest.raises(VerdictError):
        tester.run_passes([gain_in(path, gain)]).to_edge().partition().to_executorch()
        tester.run_method_and_compare_outputs()
    return tester.result


@pytest.mark.parametrize(
    ("target", "link"), [("xnnpack_int8", "device"), ("u55", "TOSA graph"), ("xnnpack", "device")]
)
def test_a_wrong_scale_in_one_layer_is_caught_and_named(target, link):
    result = planted(target, "1.conv1", 1.03)
    assert (result.verdict, result.link, result.first_departure) == ("mismatch", link, "1.conv1")
    assert [layer.module for layer in result.layers if not layer.passed] == ["1.conv1"]
    if target != "xnnpack":
        assert [(layer.module, layer.operator) for layer in result.layers[:3]] == [
            *(("0.conv1", "conv2d"), ("0.conv2", "conv2d"), ("0", "add"))
        ]
        assert all(0 < layer.noise < 0.1 for layer in result.layers)


def test_a_wrong_scale_in_a_chain_with_ties_is_a_mismatch():
    module = seeded(lambda: nn.Sequential(nn.Conv2d(4, 8, 1), nn.AvgPool2d(2)))
    tester = Tester(module, (randn(1, 4, 32, 32),), "tosa_int").quantize(per_channel=False)
    tester.export().run_passes([gain_in("0", 1.02)]).to_edge().partition().to_executorch()
    with pytest.raises(VerdictError):
        tester.run_method_and_compare_outputs()
    assert (tester.result.verdict, tester.result.first_departure) == ("mismatch", "0")


def test_a_network_that_only_its_layers_clear_passes_again_from_its_bundle(tmp_path):
    samples = (randn(64, 64, seed=seed) for seed in range(2))
    tester = Tester(*seeded(swaying_network), "xnnpack_int8", quantized_io=True, dataset=samples)
    tester.quantize().export().to_edge().partition().to_executorch()
    result = tester.run_method_and_compare_outputs().result
    assert result.errors["device vs quantized graph"][0]["max_steps"] > 8
    assert [layer.error["max_steps"] <= 1 for layer in result.layers] == [True] * 10
    assert "The noisiest layer is 9 (linear)" in result.message
    assert result.accuracy["float_model"] == 1 > result.accuracy["quantized_graph"] > 0.5
    assert result.accuracy["device"] == pytest.approx(result.accuracy["quantized_graph"], abs=0.1)
    tester.save(tmp_path)
    devices = pick_devices(load_target("xnnpack_int8", None), ())
    (outcome,) = run_bundle(load_bundle(tmp_path), devices, 120)
    assert (outcome.verdict, outcome.details["layers"]) == ("pass", result.layers)


def test_without_its_layers_that_network_is_inconclusive():
    result = check(*seeded(swaying_network), "xnnpack_int8", layers=False, quantized_io=True)
    assert (result.verdict, result.layers, result.link) == ("inconclusive", (), None)
    assert "turned off" in result.message


def test_a_stored_bundle_of_format_2_is_judged_by_its_layers():
    bundle = load_bundle(ROOT / "tests/formats/v2/layered-bundle")
    (outcome,) = run_bundle(bundle, pick_devices(load_target("u55", None), ()), 120)
    assert outcome.verdict == "pass" and len(outcome.details["layers"]) == 6


def test_scores_that_vanish_beside_boxes_are_a_mismatch():
    head = Call(lambda x, y: torch.cat([x * x * 640, y * y], 1).flatten(2))
    result = check(head, (randn(1, 4, 8, 8), randn(1, 8, 8, 8)), "tosa_int")
    assert (result.verdict, result.link) == ("mismatch", "quantized graph")
    (figures,) = result.errors["quantized graph vs float model"]
    assert figures["noise"] < 0.1 < 0.9 < figures["part_noise"]
    assert "part 1 of the concatenation" in result.message


def test_calibration_is_read_once_one_sample_at_a_time_and_keys_the_cache():
    def program(last):
        alive = weakref.WeakSet()

        def samples():
            for size in (1, 1, 1, 1, last):
                assert len(alive) <= 2
                alive.add(sample := randn(4, 4) * size)
                yield sample

        tester = Tester(seeded(lambda: nn.Linear(4, 4)), randn(4, 4), "xnnpack_int8")
        return tester.quantize(calibration=samples()).export().to_edge().to_executorch().program

    assert program(1) != program(3)


def test_a_float_target_reads_no_calibration_and_scores_labelled_samples():
    calibration = iter([randn(2, 3)] * 5)
    x = torch.tensor([[0.0, 1, 0], [1, 0, 0]])
    labelled = [(x, torch.tensor([1, 0])), ((x,), [1, 2]), [x, torch.tensor([2, 2])]]
    result = check(nn.ReLU(), randn(2, 3), calibration=calibration, dataset=iter(labelled))
    assert result and result.accuracy == {"float_model": 0.5, "device": 0.5}
    assert len(list(calibration)) == 4


def test_a_sample_that_does_not_fit_is_named():
    result = check(nn.ReLU(), randn(2, 3), dataset=[randn(2, 3), randn(5, 3)], metric=torch.dist)
    assert result.verdict == "invalid_case" and "dataset's sample 2" in result.message


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"layers": "yes"}, "True, False or None"),
        ({"metric": top1_agreement}, "with a dataset"),
        ({"dataset": 3}, "one by one"),
        ({"dataset": []}, "is empty"),
    ],
)
def test_a_wrong_option_is_refused(options, cause):
    with pytest.raises(UsageError, match=cause):
        check(nn.ReLU(), randn(2, 3), **options)
