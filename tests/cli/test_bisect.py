import os
import py_compile
import shlex
import time

import pytest

from harness.cli import bisect, main
from harness.core.bytecode import fresh_bytecode_folder
from harness.core.cache import lowering_store
from harness.core.verdicts import Stage, Verdict
from harness.reports.bisecting import CommitStatus, SoughtFailure, judge_commit
from tests import replaying_project
from tests.repositories import WITHOUT_CONFIG, commit, git, write
from tests.sample_results import result, saved
from tests.support import BIN, ROOT, run

GOOD, BAD, SKIP = CommitStatus
ANY, MISMATCH = SoughtFailure(), SoughtFailure([Verdict.MISMATCH])
KNOWN = {"expected": True, "expectation": "known"}
TEST = """
from test_stored import record

def test_case():
    import tool
    record(wrong=tool.WRONG, toolchain={"executorch": "1.6.0"})
"""
EXPECTATION = """
format = 2
[[expect]]
suite = "case"
case = "*"
target = "cpu"
stage = "compare"
message = "departs"
verdict = "mismatch"
error = { link = "device", output = 0, relative_error = 100, share_wrong = 1 }
toolchain = { executorch = ">=1" }
reason = "Known"
"""


@pytest.mark.parametrize(
    ("results", "exit_status", "sought", "status"),
    [
        ([result()], 0, ANY, GOOD),
        ([result(expectation="known")], 1, ANY, GOOD),
        ([result()], 1, ANY, SKIP),
        ([result(expectation="known")], -11, ANY, SKIP),
        ([], 0, ANY, SKIP),
        ([result(verdict="mismatch", **KNOWN)], 0, ANY, BAD),
        ([result(differs_from=["fvp"])], 1, MISMATCH, BAD),
        ([result(verdict="crash")], 1, ANY, BAD),
        ([result(verdict="crash")], 1, MISMATCH, SKIP),
        ([result(verdict="infra_error"), result(verdict="mismatch")], 1, ANY, BAD),
        ([result(), result(verdict="not_run")], 0, ANY, SKIP),
        ([result(verdict="infra_error")], 1, ANY, SKIP),
        ([result(verdict="invalid_case")], 1, ANY, SKIP),
        ([result(verdict="inconclusive")], 1, ANY, SKIP),
        ([result(verdict="unsupported")], 0, ANY, SKIP),
        ([result(verdict="unsupported")], 0, SoughtFailure([Verdict.UNSUPPORTED]), BAD),
        ([result(verdict="lowering_error", import_failed=True)], 1, ANY, SKIP),
        ([result(verdict="crash")], 1, SoughtFailure(stage=Stage.RUN), SKIP),
        ([result(verdict="crash")], 1, SoughtFailure(stage=Stage.PARTITION, text="A CRASH"), BAD),
        ([result(verdict="crash")], 1, SoughtFailure(text="another"), SKIP),
    ],
)
def test_results_give_a_status(results, exit_status, sought, status):
    assert judge_commit(results, True, exit_status, sought)[0] is status


@pytest.mark.parametrize(
    ("verdict", "said"), [("crash", "not the failure"), ("not_run", "not tested")]
)
def test_a_skip_says_why(verdict, said):
    assert said in judge_commit([result(verdict=verdict)], True, 1, MISMATCH)[1]


def test_passes_in_an_incomplete_run_are_not_good():
    assert judge_commit([result()], False, 0, ANY)[0] is SKIP


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ([], "name the case"),
        (["--verdict", "infra_error", "pytest"], "invalid choice"),
        (["--timeout", "soon", "pytest"], "'soon'"),
        (["-C", "/no/such/folder", "pytest"], "no folder"),
        (["--timeout", "0.01", "pytest", "--version"], "--timeout"),
    ],
)
def test_a_mistake_is_never_a_bad_commit(words, said, capfd):
    assert main(["bisect", *words]) == SKIP
    assert said in "".join(capfd.readouterr())


@pytest.mark.parametrize("ending", ["os.abort()", "sys.exit(0)", "sys.exit(1)", "sys.exit(200)"])
def test_a_command_that_leaves_no_results_is_skipped(ending, monkeypatch, tmp_path):
    monkeypatch.setitem(bisect._PROGRAMS, "pytest", f"import os, sys; {ending}")
    assert main(["bisect", "-C", str(tmp_path), "./run", "pytest"]) == SKIP


def test_the_lowering_cache_is_off(monkeypatch, capfd):
    script = "import os; print('cap', os.environ['ETCONFORM_CACHE_MB']); main = int"
    monkeypatch.setitem(bisect._PROGRAMS, "etconform", script)
    main(["bisect", "-k", "conv"])
    monkeypatch.setenv("ETCONFORM_CACHE_MB", capfd.readouterr().out.split()[1])
    assert lowering_store() is None


def test_bytecode_is_kept_only_for_installed_files_that_did_not_change(tmp_path, monkeypatch):
    monkeypatch.setenv("ETCONFORM_CACHE", str(tmp_path / "cache"))
    names = ["site-packages/kept", "site-packages/changed", "site-packages/gone", "checkout/own"]
    write(tmp_path, {f"{name}.py": "" for name in names})
    (tmp_path / "site-packages/linked.py").symlink_to(tmp_path / "checkout/own.py")
    time.sleep(0.02)
    mirror = fresh_bytecode_folder() / tmp_path.relative_to("/")
    write(mirror, {f"{name}.cpython-311.pyc": "" for name in [*names, "site-packages/linked"]})
    os.utime(tmp_path / "site-packages/changed.py", (0, 0))
    (tmp_path / "site-packages/gone.py").unlink()
    assert [path.name for path in fresh_bytecode_folder().rglob("*.pyc")] == [
        "kept.cpython-311.pyc"
    ]


def test_git_finds_the_planted_commit_with_the_commands_that_diff_prints(tmp_path, capsys):
    """The fault is an expected one, and every commit's file has the same size and time."""
    project, checkout = replaying_project.make(tmp_path / "my project"), tmp_path / "checkout"
    write(project, {"test_case.py": TEST, "expectations/known.toml": EXPECTATION})
    # git takes the third first, which does not import.
    values = ["0", "0", "(", "0", "1", "1"]
    commits = [commit(checkout, {"tool.py": f"WRONG = {x} #{n}\n"}) for n, x in enumerate(values)]
    os.utime(checkout / "tool.py", (1, 1))
    py_compile.compile(checkout / "tool.py")

    repeat = "pytest test_case.py --target=cpu"
    runs = [
        saved(tmp_path / verdict, result(verdict=verdict, repeat=repeat, revisions={"tool": own}))
        for verdict, own in (
            ("pass", {"commit": commits[0]}),
            ("mismatch", {"commit": commits[-1]}),
        )
    ]
    main(["diff", *runs])
    start, step = capsys.readouterr().out.splitlines()[-2:]
    same_time = "sh -c 'touch -t 197001010000.01 tool.py; \"$@\"' sh"
    script = f"{start} && {step}".replace("path/to/tool", shlex.quote(str(checkout)))
    finished = run(
        *("sh", "-c", script.replace("bisect run", f"bisect run {same_time}")),
        cwd=project,
        PATH=f"{BIN}:{os.environ['PATH']}",
        PYTHONPATH=f"{checkout}:{ROOT}",
        TZ="UTC",
        **WITHOUT_CONFIG,
    )
    assert f"{commits[4]} is the first bad commit" in finished.stdout, finished
    assert "1 xfailed" in finished.stdout
    assert f"git bisect skip {commits[2]}" in git(checkout, "bisect", "log")
