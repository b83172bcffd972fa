import contextlib
import dataclasses
import fnmatch
import functools
import unittest
from importlib.resources import files

import pytest
import torch
import yaml

from harness import Input, Result, Tester, check, suite
from harness.lowering.queries import PassesEdgeCheck
from harness.results.recording import Recorder, recording
from harness.suites.dtypes.calls import CALLS, LEFT_OUT
from harness.suites.dtypes.cells import Binding, cells
from harness.suites.dtypes.declines import Decline, declines, find_decline
from tests.sample_results import result as made_to_order

PASS = {"verdict": "pass", "device": "host", "program_sha256": "0", "errors": {"x": []}}
CAST = {"facts": {"passes_edge_check": True}}
COPY = "dim_order_ops._to_dim_order_copy.default"


class Keeper(Recorder):
    def record(self, result, evidence):
        self.result = result
        return result


def cell(name):
    overload = name.partition("-")[0]
    return next(found for found in cells(overload, CALLS[overload]) if found.id == name)


def test_every_overload_of_the_contract_is_called_or_left_out_with_a_reason():
    contract = yaml.safe_load((files("executorch.exir.dialects.edge") / "edge.yaml").read_text())
    assert {entry["func"].removeprefix("aten::") for entry in contract} <= {*CALLS, *LEFT_OUT}


@pytest.mark.parametrize("overload", CALLS)
def test_eager_pytorch_accepts_some_cell_of_each_call(overload):
    assert any(found.binding.facts.results for found in cells(overload, CALLS[overload]))


@pytest.mark.parametrize(
    ("name", "results", "allowed"),
    [
        ("add.Tensor-int8-float16", (torch.float16,), True),
        ("max.dim-float32", (torch.float32, torch.int64), True),
        ("bitwise_not-float32", None, False),
        ("cat-int8-float32", (torch.float32,), False),
    ],
)
def test_a_cell_knows_what_eager_pytorch_and_the_contract_say(name, results, allowed):
    facts = cell(name).binding.facts
    assert (facts.results, facts.allowed) == (results, allowed)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_eager_accepts_the_same_dtypes_on_every_processor(dtype):
    # oneDNN would refuse the bias: in float32 anywhere, and in the others on some processors.
    tensors = {
        "input": Input((2, 4, 9, 9), dtype=dtype),
        "weight": Input((4, 4, 5, 5), dtype=dtype),
        "bias": Input((4,), dtype=torch.float64),
    }
    geometry = {"stride": [1], "padding": [0], "dilation": [1], "output_padding": [0], "groups": 1}
    binding = Binding("convolution", tensors | geometry | {"transposed": False})
    assert binding.facts.results == (dtype,)
    assert torch.backends.mkldnn.enabled


def test_a_bias_of_another_dtype_is_judged_on_every_processor():
    mixed = cell("convolution-bfloat16-float32")
    result = check(mixed.module(), mixed._subject().examples[0].arguments)
    assert result.verdict == "pass", result


def test_a_refusal_of_the_values_is_not_taken_for_one_of_the_dtypes():
    with_zeros = Input((50,), dtype=torch.int32, low=0, high=1)
    facts = Binding("floor_divide", {"self": with_zeros, "other": with_zeros}).facts
    assert (facts.results, facts.needs_ones) == ((torch.int32,), True)


@pytest.mark.parametrize(
    ("name", "outcome", "verdict"),
    [
        ("add.Tensor-int8-int8", PASS, "pass"),
        ("add.Tensor-int8-int8", {"verdict": "runtime_error"}, "runtime_error"),
        ("fmod.Tensor-float16-bfloat16", PASS, "lowering_error"),
        ("add.Tensor-float16-bfloat16", PASS | CAST, "pass"),
        ("add.Tensor-float16-bfloat16", {"verdict": "runtime_error"} | CAST, "runtime_error"),
        ("cat-int8-float32", {"verdict": "runtime_error"}, "unsupported"),
        ("cat-int8-float32", {"verdict": "crash"}, "crash"),
        ("cat-int8-float32", {"verdict": "mismatch"}, "mismatch"),
    ],
)
def test_the_contract_and_the_runtime_disagreeing_is_a_finding(name, outcome, verdict):
    names = {"id": "", "suite": "", "case": name, "target": "cpu"}
    reviewed = cell(name)._review(Result(**names, stage="run", message="", seed=0, **outcome))
    assert (reviewed.verdict, reviewed.facts["target_did"]) == (verdict, outcome["verdict"])


@pytest.mark.parametrize(
    ("name", "target", "delegates", "left", "verdict"),
    [
        ("abs-float32", "xnnpack", 0, ["aten.abs.default"], "not_delegated"),
        ("add.Scalar-float32-pyint", "xnnpack", 0, ["aten.add.Scalar"], "unsupported"),
        ("add.Scalar-float32-pyint", "tosa_fp", 0, ["aten.add.Scalar"], "not_delegated"),
        ("add.Tensor-float16-float32", "xnnpack", 1, [COPY], "unsupported"),
        ("add.Tensor-float16-float32", "xnnpack", 0, [COPY, "aten.add.Tensor"], "not_delegated"),
        ("add.Tensor-float16-float32", "xnnpack", 1, ["aten.add.Tensor"], "not_delegated"),
    ],
)
def test_only_a_declared_decline_is_unsupported(name, target, delegates, left, verdict):
    found = {"delegates": delegates, "left_on_cpu": left}
    result = made_to_order(name, "not_delegated", target, **found)
    assert cell(name)._review(result).verdict == verdict


@pytest.mark.parametrize(
    ("name", "verdict", "stage"),
    [
        ("abs-float32", "invalid_case", "compare"),
        ("cat-float16-float32", "runtime_error", "run"),
    ],
)
def test_no_other_excuse_hides_a_lost_delegation(name, verdict, stage):
    for delegates, reviewed in ((1, "unsupported"), (0, "not_delegated")):
        on = {"toolchain": {"executorch": "1.6.0"}, "delegates": delegates, "stage": stage}
        result = made_to_order(name, verdict, "xnnpack", **on)
        assert cell(name)._review(result).verdict == reviewed


@pytest.mark.parametrize("where", [{"stage": "eager"}, {"stage": "compare", "link": "float model"}])
def test_a_case_that_is_invalid_for_another_reason_than_zeros_stays_so(where):
    result = made_to_order("abs-float32", "invalid_case", "cpu", **where)
    assert cell("abs-float32")._review(result).verdict == "invalid_case"


def test_a_decline_holds_only_for_its_versions():
    assert find_decline("elu-float32", "xnnpack", {"executorch": "1.5.1"})
    assert not find_decline("elu-float32", "xnnpack", {"executorch": "1.6.0"})


def test_each_declared_pattern_names_some_cell():
    ids = functools.cache(lambda overload: [one.id for one in cells(overload, CALLS[overload])])
    for pattern in (pattern for decline in declines() for pattern in decline.case):
        assert fnmatch.filter(ids(pattern.partition("-")[0]), pattern), pattern


def verdict_of(name, target):
    """Takes a cell through the suite's own test function."""
    with (
        recording(kept := Keeper()),
        contextlib.suppress(AssertionError, pytest.skip.Exception, unittest.SkipTest),
    ):
        suite([cell(name)])(cell(name), target)
    return kept.result.verdict


def test_a_partitioner_that_takes_nothing_fails_the_matrix(monkeypatch):
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner

    assert verdict_of("add.Scalar-float32-pyint", "xnnpack") == "unsupported"
    monkeypatch.setattr(XnnpackPartitioner, "generate_partitions", lambda self, program: [])
    assert verdict_of("abs-float32", "xnnpack") == "not_delegated"


def test_a_declared_decline_that_is_delegated_is_judged(monkeypatch):
    stale = Decline(target="xnnpack", reason="Stale", case=["abs-float32"])
    monkeypatch.setattr("harness.suites.dtypes.declines.declines", lambda: [stale])
    assert verdict_of("abs-float32", "xnnpack") == "pass"


@pytest.mark.parametrize(
    ("name", "passes"),
    [("add.Tensor-float16-bfloat16", True), ("fmod.Tensor-float16-bfloat16", False)],
)
def test_lowering_tells_whether_forbidden_operands_are_cast(name, passes):
    forbidden = cell(name)
    ones = tuple(torch.ones(given.shape, dtype=given.dtype) for given in forbidden.inputs)
    assert not forbidden.binding.facts.allowed
    assert Tester(forbidden.module(), ones).export()._case_run.query(PassesEdgeCheck()) is passes


@pytest.mark.parametrize(
    ("name", "extremes"),
    [
        ("clone-int64", {-(2**63), 2**63 - 1}),
        ("lt.Tensor-uint16-uint16", {0, 65535}),
        ("permute_copy-float16", {-65504, 65504, 2**-14}),
        ("neg-int32", {1 - 2**31, 2**31 - 1}),
    ],
)
def test_inputs_reach_the_extremes_of_their_dtype(name, extremes):
    wide = dataclasses.replace(cell(name).inputs[0], shape=(200,))
    drawn = wide._extremes(torch.Generator().manual_seed(0)).tolist()
    assert extremes <= set(drawn)
    assert (min(drawn), max(drawn)) == (min(extremes), max(extremes))


@pytest.mark.parametrize("name", ["add.Tensor-int32-int32", "_to_copy-float32-int8"])
def test_no_extreme_is_tried_where_its_answer_is_undefined(name):
    assert all(abs(edge) < 5 for given in cell(name).inputs for edge in given.edges)
