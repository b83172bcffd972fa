"""The verdicts of the suite `upstream`, and the tools that work on its cases."""

import json
import sys

import pytest
import torch

from harness import Verdict
from harness.certification import must_pass
from harness.cli import main
from harness.core.settings import Settings
from harness.finding import shrink
from harness.finding.attempts import TargetSetup
from harness.finding.loading.suite_cases import SuiteCase, find_case
from harness.graphs.fx import CpuCall
from harness.plugin.sharding import shard_of
from harness.results.results_file import read_results
from harness.suites.parts import Function
from harness.suites.upstream.cases import UpstreamCase, not_taken
from harness.suites.upstream.models import UpstreamModel
from tests.support import ROOT, run

ADD, ERF = "aten.add.Tensor", "aten.erf.default"
STEP = "quantized_decomposed.quantize_per_tensor.default"
TEST = "suites/test_upstream.py::test_upstream"


def case_of(function):
    def test(runner):
        runner.lower_and_run_model(Function(function), (torch.randn(3, 4),))

    model = UpstreamModel("toy", test, "test_toy", {}, False, 0)
    return SuiteCase("upstream", UpstreamCase.of(model))


@pytest.mark.parametrize(
    ("calls", "declared", "verdict", "text"),
    [
        ({ERF: (), STEP: ()}, [ADD], "unsupported", f"{ERF}: not declared"),
        ({ADD: ("Too wide",), ERF: ()}, [ADD], "unsupported", f"{ADD}: Too wide"),
        ({ADD: (), ERF: ("No",)}, [ADD], "not_delegated", f"declares {ADD}, and"),
        ({ERF: ()}, [], "not_delegated", f"does not say whether it takes {ERF}"),
        ({}, [ADD], "unsupported", "computes nothing"),
    ],
)
def test_each_operator_of_an_untaken_model_needs_an_explanation(calls, declared, verdict, text):
    failure = not_taken([CpuCall(name, "", why) for name, why in calls.items()], declared)
    assert failure.verdict == verdict and text in failure.message


def test_a_model_that_stays_on_the_cpu_is_not_run_and_no_pass():
    result = case_of(torch.erf).run("xnnpack", Settings()).result
    assert (result.verdict, result.device) == (Verdict.UNSUPPORTED, None)
    assert f"{ERF}: not declared" in result.message


def test_a_partitioner_that_silently_takes_nothing_fails(monkeypatch):
    monkeypatch.setattr("harness.lowering.stages.Partition.partitioners", lambda *_: [])
    result = case_of(lambda x: x + x).run("xnnpack", Settings()).result
    assert (result.verdict, result.left_on_cpu) == (Verdict.NOT_DELEGATED, (ADD,))


def test_a_partly_delegated_model_is_judged_on_its_values():
    result = case_of(lambda x: (x + x).erf()).run("xnnpack", Settings()).result
    assert (result.verdict, result.left_on_cpu) == (Verdict.PASS, (ERF,))


def test_an_answer_of_all_zeros_is_no_pass():
    assert case_of(lambda x: x - x).run("cpu", Settings()).result.verdict is Verdict.UNSUPPORTED


def test_a_model_without_one_right_answer_is_no_failure():
    twice = case_of(lambda x: x.index_put((torch.tensor([0, 0]),), x[1:]))
    result = twice.run("cpu", Settings()).result
    assert result.verdict is Verdict.UNSUPPORTED and "undefined" in result.message


def test_shards_expectations_and_coverage(tmp_path, capsys):
    kept = ["abs.test_abs_shapes.0", "median.test_median_shapes.0"]
    others = [f"neg.test_neg_shapes.{number}" for number in range(3)]
    ids = {case: f"{TEST}[{case}-cpu]" for case in (*kept, *others)}
    index, count = next(
        (index, count)
        for count in range(2, 99)
        for index in range(1, count + 1)
        if [case for case in ids if shard_of(ids[case], count) == index] == kept
    )
    options = ("--tier=full", "--target=cpu", f"--shard={index}/{count}", f"--report={tmp_path}")
    finished = run(sys.executable, "-m", "pytest", *ids.values(), *options, cwd=ROOT)
    assert "1 passed, 3 deselected, 1 xfailed" in finished.stdout, finished.stdout
    found = {result.case: (result.verdict, result.expected) for result in read_results(tmp_path)}
    assert found == {kept[0]: ("pass", False), kept[1]: ("lowering_error", True)}

    assert main(["coverage", str(tmp_path), "--json"]) == 0
    assert list(json.loads(capsys.readouterr().out)["targets"]["cpu"]["executed"]) == [
        "aten.abs.out"
    ]


@pytest.mark.long
def test_a_case_shrinks(tmp_path, monkeypatch):
    written = []
    # Writing the reproducer takes a process of its own, and is the same for every suite.
    monkeypatch.setattr(shrink, "_write", lambda *arguments: written.append(arguments[1:]))
    found = find_case("upstream", "prelu.test_prelu_f32_single_dim.0")
    assert shrink.shrink_case(found, TargetSetup("xnnpack", Settings()), 1, tmp_path)
    ((graph, failure, setup),) = written
    assert failure.result.verdict is Verdict.LOWERING_ERROR
    assert graph.elements < 10 and setup.on_cpu == ("any",)


@pytest.mark.parametrize("version", must_pass.versions())
def test_no_must_pass_list_holds_a_case(version):
    suites = {entry["suite"] for entry in must_pass.read_stored(version)["cases"]}
    assert suites and "upstream" not in suites
