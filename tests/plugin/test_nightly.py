"""Shards, resuming, saved bundles and the workflow."""

import fcntl
import shutil
import signal

import pytest

from harness import UsageError
from harness.plugin.sharding import shard_of
from harness.reports.run_file import read_run
from harness.reports.run_folder import RunFolder
from harness.reports.run_reader import RunReader
from tests.replaying_project import CASES, cases, make, results, run_pytest
from tests.servers import require
from tests.support import ROOT, run

V1_RUN = ROOT / "tests/formats/v1/run"


def gaps(folders):
    reader = RunReader()
    for folder in folders:
        list(reader.read(folder))
    return list(reader.gaps())


def resume(folder):
    return folder.resume(lambda result: None, lambda content: content)


@pytest.fixture
def project(tmp_path):
    return make(tmp_path)


@pytest.fixture(scope="module")
def killed_once(tmp_path_factory):
    folder = make(tmp_path_factory.mktemp("killed"))
    assert run_pytest(folder, "--report=out", KILL=1).returncode == -signal.SIGKILL
    (folder / "ran.txt").unlink()
    return folder


@pytest.fixture
def killed(killed_once, tmp_path):
    return shutil.copytree(killed_once, tmp_path / "moved")


def test_shards_hold_each_case_once(project):
    statuses = [run_pytest(project, f"--shard={n}/3", f"--report=s{n}").returncode for n in "123"]
    folders = [project / f"s{n}" for n in "123"]
    assert sorted(case for folder in folders for case in cases(folder)) == CASES
    assert sorted(statuses) == [0, 0, 1]
    assert gaps(folders) == []
    assert gaps(folders[::2]) == ["Only 2 of 3 shards are here. Missing: 2."]


def test_a_test_keeps_its_shard_in_every_release_and_shards_are_even():
    assert [shard_of(f"suites/test_a.py::test_a[{n}-u85]", 4) for n in range(8)] == [
        2,
        1,
        4,
        1,
        4,
        2,
        3,
        1,
    ]
    shards = [shard_of(f"test[{n}]", 8) for n in range(8000)]
    assert all(900 < shards.count(index) < 1100 for index in range(1, 9))


def test_an_empty_shard_is_no_error_but_an_empty_selection_is(project):
    assert run_pytest(project, "--shard=1/99999", "-n1").returncode == 0
    assert run_pytest(project, "--shard=1/2", "-k", "absent").returncode == 5


@pytest.mark.parametrize("option", ["--shard=0/2", "--shard=3/2", "--shard=half", "--resume"])
def test_bad_options_are_refused(project, option):
    finished = run_pytest(project, option)
    assert finished.returncode == pytest.ExitCode.USAGE_ERROR
    assert "I from 1 to N" in finished.stderr or "Add --report DIR" in finished.stderr


@pytest.mark.parametrize("workers", ["-n0", "-n1"])
def test_resuming_after_a_kill_and_a_torn_line(killed, workers):
    out = killed / "out"
    assert gaps([out]) == [f"The run in {out} did not finish."]
    before = (out / "results.jsonl").read_bytes()
    (out / "results.jsonl").write_bytes(before[:-40])
    started = read_run(out).started
    finished = run_pytest(killed, "--report=out", "--resume", workers)
    assert cases(out) == CASES, finished.text
    assert (killed / "ran.txt").read_text().split() == [f"test_many[{n}]" for n in (2, 3, 4, 5)]
    assert (out / "results.jsonl").read_bytes().startswith(before[: before.rindex(b"\n", 0, -1)])
    # The failure came before the kill.
    assert finished.returncode == 1
    assert "8 pass, 1 mismatch" in finished.text
    assert (out / "junit.xml").read_text().count("<testcase") == len(CASES)
    assert read_run(out).finished
    assert read_run(out).started == started


def test_a_cut_at_any_place_keeps_only_whole_tests(killed):
    out = killed / "out"
    stored = {name: (out / name).read_bytes() for name in ("results.jsonl", "finished.jsonl")}
    options = read_run(out).options
    for cut, data in stored.items():
        ends = [n for n, byte in enumerate(data) if byte == ord("\n")]
        for length in sorted({0, 1, *(end + step for end in ends for step in (-9, 0, 1, 2))}):
            for name, whole in stored.items():
                (out / name).write_bytes(whole[:length] if name == cut else whole)
            folder = RunFolder(out, options)
            assert resume(folder)
            owed = {"test_without_a_result": [], "test_two_results": ["", "#2"]}
            tests = [name.partition("::")[2] for name in folder.finished_earlier]
            assert cases(out) == sorted(t + end for t in tests for end in owed.get(t, [""]))


def test_resuming_a_run_that_is_absent_or_finished(project):
    arguments = ["--report=out", "--resume", "-k", "many"]
    assert "no run to resume" in run_pytest(project, *arguments).stdout
    before = results(project / "out")
    assert run_pytest(project, *arguments).returncode == 0
    assert results(project / "out") == before
    assert read_run(project / "out").finished


def test_other_options_are_refused_and_nothing_is_lost(killed):
    before = results(killed / "out")
    finished = run_pytest(killed, "--report=out", "--resume", "--seed=1", "-k", "many")
    assert finished.returncode == pytest.ExitCode.USAGE_ERROR
    assert '-k was null, and is now "many"; --seed was 0, and is now 1' in finished.stderr
    assert results(killed / "out") == before


@pytest.mark.parametrize(
    ("name", "old", "new", "complaint"),
    [
        ("run.json", '"executorch":"', '"executorch":"0.', 'executorch was "0.'),
        ("run.json", '"format":2', '"format":9', "run.json has format 9"),
        ("run.json", "{", "", "run.json is damaged"),
        ("finished.jsonl", '"format":2', '"format":9', "finished.jsonl, line 1 has format 9"),
        ("finished.jsonl", "{", "", "finished.jsonl, line 1 is damaged"),
        ("results.jsonl", "{", "", "results.jsonl, line 1 is damaged"),
    ],
)
def test_a_file_that_does_not_fit_is_refused_by_name(killed, name, old, new, complaint):
    out = killed / "out"
    options = read_run(out).options
    (out / name).write_text((out / name).read_text().replace(old, new, 1))
    with pytest.raises(UsageError, match=complaint):
        resume(RunFolder(out, options))


def test_a_run_that_recorded_no_content_is_kept_but_not_resumed(tmp_path):
    out = shutil.copytree(V1_RUN, tmp_path / "out")
    with pytest.raises(UsageError, match="from an older etconform"):
        resume(RunFolder(out, read_run(out).options))
    assert results(out) == results(V1_RUN)


def test_an_earlier_report_moves_aside_whole(project):
    out = project / "out"
    run_pytest(project, "--report=out")
    before = {path.name for path in out.iterdir()} - {".lock"}
    assert before >= {"junit.xml", "summary.md", "failures"}
    finished = run_pytest(project, "--report=out", "-k", "many", "-q")
    assert f"is now in {out}/earlier/1" in finished.stdout
    assert {path.name for path in (out / "earlier/1").iterdir()} == before
    assert cases(out / "earlier/1") == CASES


def test_a_folder_in_use_is_refused(killed):
    with (killed / "out/.lock").open("w") as held:
        fcntl.lockf(held, fcntl.LOCK_EX)
        assert "Another run is writing" in run_pytest(killed, "--report=out").stderr
    assert not (killed / "out/earlier").exists()


def test_actionlint_accepts_the_workflow():
    actionlint = require("actionlint", "actionlint")
    finished = run(actionlint, ROOT / ".github/workflows/nightly.yml")
    assert (finished.returncode, finished.stdout) == (0, "")
