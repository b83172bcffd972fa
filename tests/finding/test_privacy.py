"""What is made to be posted holds nothing of the user's, and no file of theirs is overwritten."""

import contextlib
import dataclasses
import math
import re
import socket
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from harness.core.isolation import Worker
from harness.core.ownership import new_folder
from harness.core.settings import Settings
from harness.core.verdicts import Stage, Verdict
from harness.finding.attempts import Model, ModelAttempt, TargetSetup, attempt
from harness.finding.graph_form.capture import capture
from harness.finding.graph_form.graph import Leaf
from harness.finding.graph_form.source import build
from harness.finding.reproducers.bug_report import bug_report
from harness.finding.reproducers.files import write_source
from harness.finding.reproducers.redaction import without_paths
from harness.finding.reproducers.script import make_script, through_etconform
from harness.results.recording import Evidence
from harness.suites.parts import Function
from tests.finding.test_shrink import run_script

CPU = TargetSetup("cpu", Settings())

# The CPU's integer remainder has the wrong sign.
PRIVATE = """
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.divisor = nn.Buffer(torch.tensor([918273]))

        def forward(self, x):
            return x % self.divisor

    def make():
        return Net(), torch.tensor([-564738])
"""


def posted(folder):
    return "".join(path.read_text() for path in [folder / "report.md", *folder.glob("*.py")])


@pytest.fixture(scope="module")
def failure():
    graph = capture(Model(Function(torch.remainder), (torch.arange(-9, 9), torch.full([18], 4))))
    return graph, attempt(build(graph), CPU)


@pytest.mark.parametrize("minutes", ["10", "1e-9"], ids=["shrunk", "out_of_time"])
def test_no_weight_or_input_reaches_the_report_the_script_or_the_case(net, etconform, minutes):
    net(PRIVATE)
    status, printed = etconform("shrink", "net.py:make", "--target", "cpu", "--minutes", minutes)
    assert status == 1 and "ran, and fails" in printed
    folder = Path("findings/cpu-shrunk-1")
    assert not re.search("918273|564738|353535|my models", posted(folder))
    keeps_values = minutes != "10"
    assert (folder / "data.pt").exists() == ("PRIVATE" in printed) == keeps_values
    assert ("not part of this report" in posted(folder)) == keeps_values


@given(st.lists(st.floats(-(2.0**100), 2.0**100, width=32), min_size=1))
def test_a_range_holds_the_values_and_tells_only_their_magnitude(values):
    leaf = Leaf.holding("weight", "parameter", [torch.tensor(values)])
    assert leaf.low <= min(values) and max(values) <= leaf.high
    assert {abs(math.frexp(bound)[0]) for bound in (leaf.low, leaf.high)} <= {0, 0.5}


@pytest.mark.parametrize("verdict", [Verdict.RUNTIME_ERROR, Verdict.INFRA_ERROR])
@pytest.mark.parametrize("stored", [True, False])
def test_a_report_names_no_path_login_machine_or_key(failure, monkeypatch, verdict, stored):
    graph, tried = failure
    if not stored:
        graph = graph.replacing(*(dataclasses.replace(x, samples=()) for x in graph.leaves))
    monkeypatch.setenv("USER", "alice")
    identity = {
        "board": "bench-seven",
        "address": "bob@rack.example:2222",
        "serial": "R58M123",
        "launcher": "env KEY=hunter2",
        "chipset": "E9955",
    }
    message = (
        f"No kernel on bench-seven (R58M123, rack.example) for alice on {socket.gethostname()}\n"
        f"KEY=hunter2 carol@gateway {Path.cwd()}/net.py '/srv/next product/a.pte'"
    )
    changes = {"verdict": verdict, "stage": Stage.RUN, "link": None, "message": message}
    changes |= {"device_identity": identity, "settings": {"config": "/srv/acme/vela.ini"}}
    failed = ModelAttempt(tried.result.model_copy(update=changes), Evidence("", cause=message))
    report = bug_report(graph, failed, make_script(graph, tried, CPU), "reproduce.py", True)
    private = ["alice", "bob", "carol", "bench-seven", "rack", "R58M123", "hunter2", "acme"]
    private += ["my models", "models/", "next product", f" {socket.gethostname()}\n"]
    assert [word for word in private if word in report] == []
    assert "E9955" in report
    assert ("No kernel on" in report) == (verdict is Verdict.RUNTIME_ERROR)


def test_a_path_keeps_what_a_maintainer_needs():
    text = 'File "/opt/env/site-packages/executorch/exir/a.py", in /data/me/net.py:3: a / b, 1/2'
    assert without_paths(text) == 'File "executorch/exir/a.py", in <path>/net.py:3: a / b, 1/2'


def test_a_script_takes_its_lab_file_from_the_environment(failure):
    graph, tried = failure
    text = through_etconform(
        graph, TargetSetup("cpu", Settings(lab=Path("ours.toml"))), tried.result
    )
    assert 'lab=os.environ["ETCONFORM_LAB"]' in text and "ours.toml" not in text


def test_a_script_leaves_a_model_pte_that_is_there():
    graph = capture(Model(nn.ReLU(), (torch.randn(9),)))
    script = make_script(graph, attempt(build(graph), CPU), CPU)
    write_source(Path("reproduce.py"), script.text, script.source)
    Path("model.pte").write_text("mine")
    with contextlib.closing(Worker("The script", "reproduce.py")) as worker:
        assert worker.call(run_script, 120) == "no error"
    assert Path("model.pte").read_text() == "mine"


def test_findings_go_into_a_new_folder_past_whatever_has_their_name():
    Path("cpu-1").mkdir()
    Path("cpu-2").write_text("mine")
    Path("cpu-3").symlink_to("elsewhere")
    assert new_folder(Path(), "cpu-") == Path("cpu-4")
    assert not Path("elsewhere").exists()


@pytest.mark.parametrize("words", ["explore", "shrink net.py:make"])
def test_a_file_in_the_place_of_the_folder_is_refused_before_any_work(net, etconform, words):
    # A model that passes, so that a refusal can only have come before its run.
    net("make = nn.ReLU(), torch.randn(9)")
    Path("findings").write_text("mine")
    status, printed = etconform(*words.split(), "--target", "cpu")
    assert status == 2 and "Choose another --out" in printed
    assert Path("findings").read_text() == "mine"
