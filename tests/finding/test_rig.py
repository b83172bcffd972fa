"""A broken rig is no model's fault, in `explore` and in `shrink`."""

import math
from pathlib import Path

import pytest
import torch

from harness.core.settings import Settings
from harness.core.verdicts import Failure, Verdict
from harness.finding.attempts import Model, TargetSetup, attempt, is_rigs_fault
from harness.finding.graph_form.capture import capture
from harness.finding.graph_form.source import build
from harness.finding.shrinking.shrinker import Shrinker
from harness.suites.parts import Function
from harness.targets.devices.host import Host

CPU = TargetSetup("cpu", Settings())


@pytest.fixture
def break_rig(monkeypatch):
    """The host stands in for a board, which would have to be unplugged."""
    working = Host.run

    def from_now(fails=lambda job: True):
        def run(self, job):
            if fails(job):
                raise Failure(Verdict.INFRA_ERROR, "The cable is loose")
            return working(self, job)

        monkeypatch.setattr(Host, "run", run)

    return from_now


def test_explore_stops_and_blames_no_operator(etconform, break_rig):
    break_rig()
    status, printed = etconform("explore", "--target", "cpu", "--cases", "9", "--seed", "2")
    assert status == 2
    assert "1 cases on cpu" in printed
    assert "no model is to blame" in printed
    assert "The cable is loose" in printed
    assert list(Path("findings").iterdir()) == []


def test_shrink_writes_no_bug_report(etconform, net, break_rig):
    net("def small():\n    return nn.Linear(3, 3), (torch.randn(2, 3),)")
    break_rig()
    status, printed = etconform("shrink", "net.py:small", "--target", "cpu")
    assert status == 2
    assert "no model is to blame" in printed
    assert not Path("findings").exists()


def test_shrinking_ends_where_the_rig_does(break_rig):
    inputs = (torch.arange(-9, 9), torch.full([18], 4))
    graph = capture(Model(Function(lambda x, y: -(x % y)), inputs))
    shrinker = Shrinker(graph, attempt(build(graph), CPU), CPU, math.inf)
    break_rig()
    shrinker.shrink()
    assert (shrinker.rig_failed, shrinker.trials, shrinker.graph) == (True, 1, graph)


def test_a_model_that_alone_upsets_the_rig_is_to_blame(break_rig):
    break_rig(lambda job: job.input_sets[0][0].spec.shape == (7,))
    result = attempt(Model(Function(torch.neg), (torch.randn(7),)), CPU).result
    assert result.verdict is Verdict.INFRA_ERROR
    assert not is_rigs_fault(result, CPU)
