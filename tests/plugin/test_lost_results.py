"""Whole pytest runs in which workers die, nothing runs, or the code changes before --resume."""

import shutil
import time

import pytest

from harness.cli import main
from harness.reports.run_file import read_run
from tests.replaying_project import make, results, run_pytest

# As `harness.suite` marks its tests, but without torch.
SUITE = """
from types import SimpleNamespace
import pytest
from test_stored import record

CASES = [SimpleNamespace(id=name, _tier_on=lambda target: "smoke") for name in "abc"]

@pytest.mark.etconform_suite(cases=CASES, targets=["*"])
def test_suite(case, target):
    record()
"""
DYING = """
import os, signal, pytest

def die(moment, name="[b-"):
    if moment == os.environ.get("WHEN") and ("[b-" in name or "plain" in name):
        if os.environ.get("ALWAYS") or not os.path.exists("died"):
            open("died", "w").close()
            os.kill(os.getpid(), signal.SIGKILL)

@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol(item):
    die("before", item.name)
    result = yield
    die("after", item.name)
    return result

def pytest_itemcollected(item): die("collection", item.name)
def pytest_runtest_setup(item): die("setup", item.name)
def pytest_runtest_call(item): die("call", item.name)
def pytest_runtest_teardown(item): die("teardown", item.name)
"""


@pytest.fixture
def project(tmp_path):
    (make(tmp_path) / "test_suite.py").write_text(SUITE)
    (tmp_path / "conftest.py").write_text(DYING)
    return tmp_path


def run_suite(project, *options, **environment):
    return run_pytest(project, "test_suite.py", "--report=out", *options, **environment)


def verdicts(project):
    ordered = sorted(results(project / "out"), key=lambda result: result["id"])
    return [(result["case"], result["verdict"]) for result in ordered]


def with_b(verdict):
    return [("a", "pass"), ("b", verdict), ("c", "pass")]


@pytest.mark.parametrize(
    ("when", "options", "verdict", "status"),
    [
        ("before", [], "infra_error", 1),
        ("setup", [], "pass", 0),
        ("teardown", [], "pass", 0),
        ("after", [], "pass", 1),
        ("setup", ["--force-reruns=0"], "infra_error", 1),
        ("collection", [], "pass", 0),
    ],
)
def test_a_case_has_one_result_whenever_its_worker_dies(project, when, options, verdict, status):
    finished = run_suite(project, "-n1", *options, WHEN=when)
    assert (project / "died").exists()
    assert (verdicts(project), finished.returncode) == (with_b(verdict), status), finished.text
    assert read_run(project / "out").finished


def test_a_case_that_kills_every_worker_has_one_result(project):
    assert run_suite(project, "-n1", WHEN="call", ALWAYS=1).returncode == 1
    assert verdicts(project) == with_b("infra_error")
    (killer,) = [result for result in results(project / "out") if result["case"] == "b"]
    assert (killer["target"], len(killer["earlier_attempts"])) == ("cpu", 2)


def test_the_cases_that_no_worker_is_left_for_have_results_and_are_resumed(project):
    finished = run_suite(project, "-n1", "--max-worker-restart=0", WHEN="call")
    assert finished.returncode == 1, finished.text
    assert verdicts(project) == [("a", "pass"), ("b", "infra_error"), ("c", "not_run")]
    assert main(["report", str(project / "out")]) == 1
    assert run_suite(project, "--resume").returncode == 0
    assert verdicts(project) == with_b("pass")
    assert main(["report", str(project / "out")]) == 0


def test_a_run_whose_workers_never_collect_is_unfinished(project):
    assert run_suite(project, "-n1", "--max-worker-restart=0", WHEN="collection").returncode
    assert not read_run(project / "out").finished


def test_without_xdist_the_run_is_unfinished_until_it_is_resumed(project):
    assert run_suite(project, WHEN="teardown").returncode < 0
    assert main(["report", str(project / "out")]) == 1
    assert run_suite(project, "--resume").returncode == 0
    assert verdicts(project) == with_b("pass")


def test_other_tests_that_die_fail_or_do_not_collect_show_in_the_report(project):
    (project / "test_own.py").write_text("def test_plain(): pass\ndef test_fails(): 1 / 0")
    (project / "test_broken.py").write_text("import absent")
    run_pytest(project, "test_own.py", "test_broken.py", "--report=out", "-n1", WHEN="call")
    assert verdicts(project) == [("test_plain", "infra_error")]
    junit = (project / "out/junit.xml").read_text()
    assert "could not collect test_broken.py" in junit
    assert "left no result: test_own.py::test_fails" in junit


SKIPPING = """
import pytest

def pytest_runtest_setup(item):
    if "suite" in item.name:
        pytest.skip("no board today")
"""


def test_a_run_that_ran_nothing_fails_unless_it_saves_bundles(project):
    (project / "conftest.py").write_text(SKIPPING)
    for options in (["-n1"], ["--resume"]):
        finished = run_suite(project, *options)
        assert finished.returncode == 1
        assert "no test passed or failed" in finished.stdout
    assert verdicts(project) == [(case, "not_run") for case in "abc"]
    assert run_suite(project, "--save-bundles=bundles").returncode == 0
    for options in ([], ["--resume"]):
        assert run_suite(project, "test_stored.py::test_without_a_result", *options).returncode == 0


IMPORTING = {
    "tests/test_mine.py": """
import importlib, helpers.near

def test_it():
    importlib.import_module("by_name")

def forward():
    from helpers import lazy
""",
    "lib/helpers/near.py": "",
    "lib/helpers/lazy.py": "from . import deeper",
    "lib/helpers/deeper.py": "",
    "lib/by_name.py": "",
    "lib/unused.py": "",
    "tests/expectations/known.toml": "format = 1\nexpect = []",
    # Stands in for an installed toolchain, which no test may edit.
    "toolchain/ethosu/__init__.py": "",
    "toolchain/ethosu/never_imported.py": "",
}


def run_mine(folder, *options):
    # The start of a process is known only to 10 ms, and a younger file counts as changed.
    time.sleep(0.05)
    path = f"{folder}/lib:{folder}/toolchain"
    return run_pytest(folder, "tests", "--report=out", *options, PYTHONPATH=path)


@pytest.mark.parametrize("workers", ["-n0", "-n1"])
def test_resuming_refuses_changed_content_and_only_that(tmp_path, workers):
    first = tmp_path / "first"
    for name, text in IMPORTING.items():
        (first / name).parent.mkdir(parents=True, exist_ok=True)
        (first / name).write_text(text)
    finished = run_mine(make(first), workers)
    assert finished.returncode == 0, finished.text
    stored = (first / "out/run.json").read_text()
    tests = ["tests/test_mine.py", "tests/conftest.py", "tests/expectations/known.toml"]
    imported = [f"lib/{name}.py" for name in ("helpers/near", "helpers/deeper", "by_name")]
    rounds = [(tests, ""), (imported, ""), (["toolchain/ethosu/never_imported.py"], "ethosu")]
    for number, (names, package) in enumerate([*rounds, (["lib/unused.py"], "")]):
        moved = shutil.copytree(first, tmp_path / str(number))
        for name in names:
            with (moved / name).open("a") as file:
                file.write("\n# edited")
        finished = run_mine(moved, "--resume")
        if names == ["lib/unused.py"]:
            assert finished.returncode == 0, finished.text
            continue
        assert finished.returncode == pytest.ExitCode.USAGE_ERROR
        for name in names:
            assert (package or name.removesuffix("/known.toml")) in finished.stderr
        assert (moved / "out/run.json").read_text() == stored
