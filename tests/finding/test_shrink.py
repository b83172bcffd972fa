"""`etconform shrink`, on real defects of the toolchain."""

import contextlib
import hashlib
import re
import runpy
import shlex
from pathlib import Path

import pytest
import torch
from torch import nn

from harness.core.isolation import Worker
from harness.core.settings import Settings
from harness.core.toolchain import toolchain
from harness.finding.attempts import Model, TargetSetup, attempt
from harness.finding.graph_form.capture import capture
from harness.finding.graph_form.source import build
from harness.finding.reproducers.files import write_source
from harness.finding.reproducers.script import make_script
from harness.suites.parts import Function


def test_a_case_shrinks_to_a_script_a_case_and_a_report(etconform):
    test = "suites/test_quantized_ops.py::test_quantized_ops[remainder_signs_int32-cpu]"
    status, printed = etconform("shrink", test)
    assert status == 1
    assert re.search("From 3 operators and 120 .* To 1 operator and [2-4] input", printed)
    assert "reproduce.py needs only torch and ExecuTorch; ran, and fails" in printed

    folder = Path("findings/cpu-shrunk-1")
    script = (folder / "reproduce.py").read_text()
    assert "aten.remainder" in script and "harness" not in script
    report = (folder / "report.md").read_text()
    assert script in report and f"| executorch | {toolchain()['executorch']} (commit " in report
    assert len(list(folder.glob("test_remainder*.py"))) == 1
    status, printed = etconform(*shlex.split(printed.rpartition("model.py etconform ")[2]))
    assert status == 1 and "cpu: mismatch" in printed


def test_there_is_nothing_to_shrink_in_a_pass(net, etconform):
    net("def make(): return nn.ReLU(), torch.randn(9)")
    status, printed = etconform("shrink", "net.py:make", "--target", "cpu")
    assert (status, "nothing to shrink" in printed, Path("findings").exists()) == (0, True, False)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("net.py:make", "Add --target"),
        ("test_embeding[x-cpu]", "Did you mean 'embedding'?"),
        ("test_quantized_ops[linear_twic-cpu]", "Like it: linear_twice"),
        ("test_quantized_ops[linear-cpu] --per-tensor", "A case has its own inputs and settings"),
        ("test_quantized_ops[softmax-xnnpack_int8]", "no failure of the target to shrink"),
    ],
)
def test_bad_arguments_are_refused(etconform, words, message):
    status, printed = etconform("shrink", *words.split())
    assert status == 2 and message in printed


def run_script(path):
    # OpenMP's threads do not survive a fork, and a second one would wait for them for ever.
    torch.set_num_threads(1)
    try:
        runpy.run_path(path, run_name="__main__")
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return "no error"


def twice(layer):
    return nn.Sequential(layer, layer)


SCRIPTS = {
    "xnnpack_int8": (lambda: twice(nn.Linear(8, 8)), (2, 8), "Tensor-likes are not close"),
    "tosa_fp": (lambda: Function(torch.expm1), (99,), "Tensor-likes are not close"),
    "tosa_int": (lambda: nn.Conv1d(3, 5, 6, padding="same"), (2, 3, 21), "Nothing was delegated"),
    "u85": (lambda: nn.Conv2d(4, 8, 3, 3, 1, groups=4), (1, 4, 9, 9), "VerdictError: mismatch"),
}


@pytest.mark.parametrize("target", SCRIPTS)
def test_a_script_makes_the_harnesss_own_program_and_fails_alike(target):
    make, shape, message = SCRIPTS[target]
    torch.manual_seed(0)
    graph, setup = capture(Model(make(), (torch.randn(shape),))), TargetSetup(target, Settings())
    failure = attempt(build(graph), setup)
    script = make_script(graph, failure, setup)
    assert script.needs_etconform == ("harness" in script.text) == (target == "u85")
    write_source(Path("reproduce.py"), script.text, script.source)
    with contextlib.closing(Worker("The script", "reproduce.py")) as worker:
        assert message in worker.call(run_script, 120)
    written = hashlib.sha256(Path("model.pte").read_bytes()).hexdigest()
    assert written == failure.result.program_sha256
    assert {path.name for path in Path().iterdir()} == {"reproduce.py", "data.pt", "model.pte"}
