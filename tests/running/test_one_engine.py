"""Every way of running a case gives it the same verdict, after the same number of attempts."""

import contextlib
from pathlib import Path

import pytest
import torch

from harness import Case, Input, Tester, VerdictError, check
from harness.cli import main
from harness.core.settings import Settings
from harness.finding.attempts import Model, TargetSetup, attempt
from harness.results.result import Result
from harness.suites.parts import Function
from harness.targets import catalogue
from tests.doubles.unreliable_target import Unreliable
from tests.replaying_project import results
from tests.support import BIN, ROOT, run

TARGET = "xnnpack"


def delegated():
    return Function(torch.sigmoid)


def partly_delegated():
    return Function(lambda x: torch.sigmoid(x).cumsum(0))


# The length of the input tells the device how to fail.
CASES = {
    "mismatch": Case("mismatch", delegated, [Input((104,))]),
    "partly_delegated": Case("partly_delegated", partly_delegated, [Input((100,))]),
    "fails_once": Case("fails_once", delegated, [Input((102,))]),
    "always_fails": Case("always_fails", delegated, [Input((101,))]),
}
# The verdict, and the number of attempts.
EXPECTED = {
    "mismatch": ("mismatch", 1),
    "partly_delegated": ("not_delegated", 1),
    "fails_once": ("pass", 2),
    "always_fails": ("infra_error", 3),
}
CONFTEST = """
from harness.targets import catalogue
from tests.doubles.unreliable_target import Unreliable

catalogue.Host = Unreliable
"""
SUITE = """
from harness import suite
from tests.running.test_one_engine import CASES

test_cases = suite(list(CASES.values()))
"""


@pytest.fixture(autouse=True)
def with_an_unreliable_device(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(catalogue, "Host", Unreliable)


def ending(result, case):
    """Return the verdict and the attempts, of which the device has kept its own count."""
    runs = len(Path(f"attempts-{case.inputs[0].shape[0]}").read_text())
    assert runs == len(result.earlier_attempts) + 1
    return result.verdict, runs


def model_of(case):
    return case.module(), (torch.linspace(-2, 3, *case.inputs[0].shape),)


def lowered(module, inputs):
    return Tester(module, inputs, TARGET).export().to_edge().partition().to_executorch()


def through_check(module, inputs):
    return check(module, inputs, TARGET)


def through_the_tester(module, inputs):
    tester = lowered(module, inputs)
    with contextlib.suppress(VerdictError):
        tester.run_method_and_compare_outputs()
    return tester.result


def through_explore_and_shrink(module, inputs):
    return attempt(Model(module, inputs), TargetSetup(TARGET, Settings())).result


@pytest.mark.parametrize("front", [through_check, through_the_tester, through_explore_and_shrink])
@pytest.mark.parametrize("name", CASES)
def test_a_python_call(front, name):
    assert ending(front(*model_of(CASES[name])), CASES[name]) == EXPECTED[name]


def test_a_pytest_suite():
    Path("conftest.py").write_text(CONFTEST)
    Path("test_cases.py").write_text(SUITE)
    finished = run(BIN / "pytest", f"--target={TARGET}", "--report=out", PYTHONPATH=ROOT)
    assert finished.returncode == 1, finished.stdout + finished.stderr
    found = map(Result.model_validate, results(Path("out")))
    assert {result.case: ending(result, CASES[result.case]) for result in found} == EXPECTED


@pytest.mark.parametrize("name", CASES)
def test_replay(name):
    lowered(*model_of(CASES[name])).save("bundle")
    status = main(["replay", "bundle", "--report=out"])
    (result,) = map(Result.model_validate, results(Path("out")))
    expected = EXPECTED[name]
    assert (ending(result, CASES[name]), status) == (expected, int(expected[0] != "pass"))
