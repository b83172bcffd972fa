"""Programs with state, several methods or keyword inputs."""

import dataclasses
import types

import pytest
import torch
from executorch.exir import ExecutorchBackendConfig
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from torch import nn

from harness import Call, Tester, UsageError, VerdictError, check
from harness.interfaces.registry import load_target
from harness.judging.bundle_files import load_bundle
from harness.running.engine import run_bundle
from harness.suites.stateful import Accumulator, StreamingConv
from tests.modules import randn, seeded

X, Y = randn(4, 8), randn(4, 8, seed=2)


class Echo(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("last", torch.ones(4, 8))

    def forward(self, x):
        y = x + self.last
        self.last.copy_(x * 0.5)
        return y

    def recall(self):
        return self.last.clone()


class SpoilProducts(ExportPass):
    def call_operator(self, op, args, kwargs, meta):
        wrong = ops.edge.aten.sub.Tensor if op == ops.edge.aten.mul.Tensor else op
        return super().call_operator(wrong, args, kwargs, meta)


def failure(run):
    with pytest.raises(VerdictError) as raised:
        run()
    return raised.value.result


def test_a_spoilt_write_fails_with_no_option_and_the_call_is_named():
    tester = Tester(Echo(), X).export().to_edge().run_passes([SpoilProducts]).to_executorch()
    for inputs in (None, Y):
        result = failure(lambda inputs=inputs: tester.run_method_and_compare_outputs(inputs))
        assert result.verdict == "mismatch"
        assert "First wrong call: call 2, to forward" in result.message
    assert tester.run_calls([Call("forward", X)]).result


def test_a_config_of_the_users_is_taken_as_it_is():
    tester = Tester(Echo(), X).export().to_edge().to_executorch(ExecutorchBackendConfig())
    result = failure(tester.run_method_and_compare_outputs)
    assert "First wrong call: call 1," in result.message
    assert "must hold InitializedMutableBufferPass" in result.message


def test_methods_that_do_not_share_their_state_fail():
    config = ExecutorchBackendConfig(passes=[InitializedMutableBufferPass(["total"])])
    tester = Tester(seeded(Accumulator), X, methods={"decay": (Y,)}).export().to_edge()
    result = failure(tester.to_executorch(config).run_method_and_compare_outputs)
    assert "First wrong call: call 2, to decay" in result.message


@pytest.fixture(scope="module")
def shared():
    tester = Tester(seeded(Accumulator), X, methods={"peek": {"x": Y}, "reset": ()})
    return tester.export().to_edge().to_executorch()


def test_methods_share_state_and_the_result_says_how(shared):
    result = shared.run_method_and_compare_outputs().result
    assert "calls met the rule" in result.message
    assert "share_mutable_buffers=True" in result.message
    assert result.rules == ("float_deep", "float_deep", "exact")


def test_a_call_may_name_what_export_took_by_position_and_the_reverse(shared):
    calls = [Call("forward", {"x": Y}), Call("peek", X), Call("reset"), Call("peek", {"x": X})]
    assert "of 4 calls" in shared.run_calls(calls).result.message


@pytest.mark.parametrize(
    ("calls", "words"),
    [
        ([], "one or more"),
        ([(X,)], "one or more"),
        ([Call("peak", X)], "no method 'peak'"),
        ([Call("peek", {"y": X})], "exported with the arguments x"),
        ([Call("peek", 3)], "must be a tuple"),
    ],
)
def test_wrong_calls_are_refused(shared, calls, words):
    with pytest.raises(UsageError, match=words):
        shared.run_calls(calls)


def test_a_call_that_the_program_cannot_take_is_named(shared):
    result = failure(lambda: shared.run_calls([Call("forward", X), Call("peek", X[:2])]))
    assert result.verdict == "invalid_case"
    assert "Call 2 of 2, to peek" in result.message and "axis 0" in result.message


@pytest.mark.parametrize("methods", [{"recal": ()}, {"forward": (X,)}, ["recall"]])
def test_wrong_methods_are_refused(methods):
    with pytest.raises(UsageError, match=r"no method 'recal'|Leave it out|must be a dict"):
        Tester(Echo(), X, methods=methods)


def test_a_saved_scenario_runs_again_but_not_on_a_one_shot_device(shared, tmp_path, monkeypatch):
    shared.save(tmp_path)
    bundle, host = load_bundle(tmp_path), load_target("cpu", None).devices[0]
    assert bundle.methods == ["forward", "peek", "reset"]
    assert run_bundle(bundle, [host], 120)[0].verdict == "pass"

    reloaded = tuple(dataclasses.replace(own, continues=False) for own in bundle.sets)
    (outcome,) = run_bundle(dataclasses.replace(bundle, sets=reloaded), [host], 120)
    assert outcome.verdict == "mismatch"

    monkeypatch.setattr(host, "runs_scenarios", False)
    assert run_bundle(bundle, [host], 120)[0].verdict == "unsupported"


def test_a_value_that_another_method_rounded_is_not_held_to_be_exact():
    result = check(Echo(), X, methods={"recall": ()})
    assert (result.verdict, result.rules) == ("pass", ("float", "float"))


def test_calibration_leaves_no_state_behind():
    stream = [randn(1, 4, 16, seed=seed) for seed in range(1, 4)]
    module = seeded(StreamingConv)
    tester = Tester(module, stream[0], "xnnpack_int8").quantize(calibration=stream)
    assert not tester.artifact().history.any()
    assert tester.export().to_edge().partition().to_executorch().run_method_and_compare_outputs()


class Filling(nn.Module):
    def __init__(self, slots):
        super().__init__()
        self.register_buffer("cache", torch.zeros(slots, 8))
        self.register_buffer("used", torch.zeros(1, dtype=torch.int64))

    def forward(self, x):
        self.cache.index_copy_(0, self.used, x)
        self.used += 1
        return self.cache.clone()


def test_calls_stop_where_a_cache_is_full():
    result = check(Filling(3), X[:1])
    assert result and "of 3 calls met" in result.message and "calls were dropped" in result.message
    assert check(Filling(1), X[:1]).verdict == "invalid_case"


class Assigning(Echo):
    def forward(self, x):
        y = x + self.last
        self.last = x * 0.5
        return y


@pytest.mark.parametrize("nested", [False, True])
def test_a_buffer_that_is_assigned_to_is_never_judged_on_one_call(nested):
    result = check(nn.Sequential(Assigning()) if nested else Assigning(), X)
    lost = result.verdict == "lowering_error" and "its export does not" in result.message
    assert lost or (result and "calls met" in result.message)


def test_a_lost_write_is_found_even_if_the_first_input_changes_nothing():
    module = nn.Sequential(Assigning())
    result = check(module, module[0].last * 2, calls=[Call("forward", X)])
    assert result.verdict == "lowering_error" and "its export does not" in result.message


class Delayed(nn.Module):
    """`first` reaches the output by way of `second`. `latest` and `count` never do."""

    def __init__(self):
        super().__init__()
        for name in ("first", "second", "latest", "count"):
            self.register_buffer(name, torch.zeros(4, 8))

    def forward(self, x):
        self.latest.copy_(x * 3)
        self.count.add_(1)
        y = self.second - self.latest
        self.second.copy_(self.first * 2)
        self.first.copy_(x * 3)
        return y


def test_the_result_names_the_state_that_no_output_reads():
    result = check(Delayed(), X)
    assert result and "an earlier call wrote to count, latest, so" in result.message


class Cached(nn.Module):
    def __init__(self):
        super().__init__()
        self.cache = types.SimpleNamespace(total=torch.ones(4, 8))
        self.register_buffer("total", self.cache.total)

    def forward(self, x):
        self.cache.total.add_(x)
        return self.cache.total * 2


def test_a_buffer_behind_a_cache_object_is_judged_under_strict_export():
    result = check(Cached(), X, strict=True)
    assert result and "calls met" in result.message, result
    loose = check(Cached(), X)
    assert "calls met" in loose.message or loose.verdict == "lowering_error", loose


class Scaled(nn.Module):
    def forward(self, x, scale=None, *, bias):
        return x - 2 * bias


def test_keyword_inputs_are_bound_by_name():
    tester = Tester(Scaled(), {"bias": Y, "x": X}).export().to_edge().to_executorch()
    assert tester.run_method_and_compare_outputs().result
    assert tester.run_method_and_compare_outputs({"x": Y, "bias": X}).result
