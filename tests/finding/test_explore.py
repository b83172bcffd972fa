"""`etconform explore`, and how it sorts real failures."""

import itertools
import math
import os
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch import nn

from fvp.ethosu.units.windows import windows
from harness.core.settings import Settings
from harness.core.verdicts import Verdict
from harness.finding.attempts import Model, ModelAttempt, TargetSetup, attempt
from harness.finding.diagnosing.causes import Causes
from harness.finding.diagnosing.known import KnownDefects
from harness.finding.diagnosing.usage_causes import UsageCauses, attempt_usage
from harness.finding.generating.usages import generate_usages
from harness.finding.graph_form.capture import capture
from harness.finding.graph_form.source import build
from harness.finding.symptoms import Symptom
from harness.operators import operator_case
from harness.results.recording import Evidence
from harness.suites.parts import Function

CPU, U85 = TargetSetup("cpu", Settings()), TargetSetup("u85", Settings())
SIGNED, DIVISORS = torch.arange(-9, 9), torch.full([18], 4)


def failing(module, *inputs, setup=CPU):
    graph = capture(Model(module, inputs))
    failure = attempt(build(graph), setup)
    assert failure.result.verdict.is_failure
    return graph, failure, setup


def test_a_run_sums_up_and_leaves_nothing_but_its_findings(etconform):
    status, printed = etconform("explore", "--target", "cpu", "--cases", "3", "--seed", "2")
    assert "3 cases on cpu with seed 2" in printed
    assert status == ("New causes" in printed) == len(list(Path("findings").glob("*"))[:1])
    assert os.listdir() == ["findings"]  # noqa: PTH208


@pytest.mark.parametrize("words", ["--minutes 0", "--minutes nan", "--cases 0"])
def test_a_run_of_no_length_is_refused(etconform, capsys, words):
    with pytest.raises(SystemExit, match="2"):
        etconform("explore", "--target", "cpu", *words.split())
    assert "is not a positive number" in capsys.readouterr().err


def test_chains_with_one_culprit_are_one_cause_unless_it_is_expected():
    first = failing(Function(lambda x, y: -(x % y)), SIGNED, DIVISORS)
    second = failing(Function(lambda x, y: (x + x) % y), SIGNED, DIVISORS)
    causes = Causes(KnownDefects(()), math.inf)
    cause = causes.add(*first)
    assert causes.add(*second) is None
    assert (cause.graph.operators, cause.count, causes.new) == ({"remainder"}, 2, [cause])

    causes = Causes(KnownDefects(), math.inf)
    assert causes.add(*first) is None
    assert [("sign of the dividend" in why, n) for why, n in causes.expected.items()] == [(True, 1)]


def test_an_expectation_covers_only_failures_like_its_own_cases():
    known, image = KnownDefects(), torch.randn(1, 5, 12, 12)
    graph, failure, _ = failing(nn.Conv2d(5, 10, 3, 3, 1, groups=5), image, setup=U85)
    assert "padding" in known.reason(graph, failure.result)
    # The second lacks a trait of the defect, and the third needs one that none of its cases has.
    for other, data in [
        (nn.MaxPool2d(3, 3, 1), image),
        (nn.Conv2d(5, 10, 3, 3, groups=5), image),
        (nn.Conv2d(5, 10, 3, 3, 1, groups=5).half(), image.half()),
    ]:
        assert known.reason(capture(Model(other, (data,))), failure.result) is None


@pytest.mark.parametrize(
    ("is_hit", "needs"),
    [
        (lambda axis: axis.pad_before, "padding"),
        (lambda axis: axis.pad_before and axis.stride > 1, "padding, stride"),
    ],
    ids=["padded", "strided"],
)
def test_a_new_defect_in_a_padded_convolution_is_not_set_aside(monkeypatch, is_hit, needs):
    """The graph has every trait of Vela's padding defect, and sizes at which that does not show."""

    def faulty_windows(values, kernel, *rest):
        return windows(-values if is_hit(kernel.x) else values, kernel, *rest)

    monkeypatch.setattr("fvp.ethosu.units.convolution.windows", faulty_windows)
    causes = Causes(KnownDefects(), math.inf)
    layer = nn.Conv2d(4, 8, 3, 2, 1, groups=4)
    cause = causes.add(*failing(layer, torch.randn(1, 4, 9, 9), setup=U85))
    assert (str(cause), causes.expected) == (f"conv2d with {needs}", {})


def test_a_defect_in_one_operator_of_a_known_pair_is_not_set_aside():
    tosa = TargetSetup("tosa_int", Settings())
    ramp = torch.linspace(-2, 3, 99)
    graph, failure, _ = failing(Function(lambda x: -x.relu()), ramp, setup=tosa)
    known = KnownDefects()
    assert "negation" in known.reason(graph, failure.result)
    assert known.reason(capture(Model(nn.ReLU(), (ramp,))), failure.result) is None


def test_velas_own_padding_defect_is_set_aside_once_it_is_cut_down():
    causes = Causes(KnownDefects(), math.inf)
    layer = nn.Conv2d(3, 5, 3, 3, 1)
    assert causes.add(*failing(layer, torch.randn(2, 3, 9, 9), setup=U85)) is None
    assert ["padding" in reason for reason in causes.expected] == [True]


def test_a_failure_that_there_was_no_time_to_cut_down_is_not_set_aside():
    causes = Causes(KnownDefects(), until=0)
    cause = causes.add(*failing(Function(torch.remainder), SIGNED, DIVISORS))
    assert (cause.is_cut_down, causes.expected) == (False, {})


def test_symptoms_ignore_sizes_but_not_the_kind_or_the_degree():
    failure = failing(Function(torch.remainder), SIGNED, DIVISORS)[1]

    def error(cause):
        changes = {"verdict": Verdict.LOWERING_ERROR, "link": None}
        return ModelAttempt(failure.result.model_copy(update=changes), Evidence("", cause=cause))

    def off_by(steps):
        errors = {"device vs float model": [{"max_steps": steps}]}
        return replace(failure, result=failure.result.model_copy(update={"errors": errors}))

    symptom = Symptom.of(error("Node add_3 of int8 has the shape [1, 2] in /tmp/a1/x.tosa: 6 > 3"))
    assert symptom.shown_by(error("Node add of int8 has the shape [4] in /tmp/b/x.tosa: 2 > 1"))
    assert not symptom.shown_by(error("Node add of int16 has the shape [4] in /tmp/b: 2 > 1"))
    assert Symptom.of(off_by(2)).shown_by(off_by(90))
    assert not Symptom.of(off_by(90)).shown_by(off_by(2))


def failing_usage(name):
    usage = operator_case(name).usage
    failure = attempt_usage(usage, CPU)
    assert failure.result.verdict.is_failure
    return usage, failure, CPU


def test_a_usage_is_cut_down_to_the_traits_that_it_needs_and_set_aside_if_expected():
    found = failing_usage("flip-channels_last-returned")
    causes = UsageCauses(KnownDefects(()), math.inf, {})
    assert causes.add(*found).usage.name == "flip-channels_last"
    assert causes.add(*found) is None
    assert [cause.count for cause in causes.new] == [2]

    causes = UsageCauses(KnownDefects(), math.inf, {})
    assert causes.add(*found) is None
    assert list(causes.expected.values()) == [1]


def test_a_failing_usage_is_saved_as_a_suite_that_fails_alike(etconform, monkeypatch):
    usage = operator_case("flip-channels_last").usage
    monkeypatch.setattr("harness.finding.explore._in_turns", lambda *arguments: iter([usage]))
    status, printed = etconform("explore", "--target", "cpu", "--no-expectations")
    assert (status, "flip with channels_last" in printed) == (1, True)
    command = [sys.executable, "-m", *shlex.split(printed[printed.rindex("pytest ") :])]
    again = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    assert (again.returncode, "1 mismatch" in again.stdout) == (1, True)


def test_usages_follow_the_seed_and_need_only_what_the_target_offers():
    def drawn(seed):
        return list(itertools.islice(generate_usages(seed, lambda name: name != "cond"), 200))

    names = [usage.name for usage in drawn(1)]
    assert names == [usage.name for usage in drawn(1)] != [usage.name for usage in drawn(2)]
    assert len(set(names)) == len(names)
    assert not any("cond" in usage.needs for usage in drawn(1))
