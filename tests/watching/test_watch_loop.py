"""The loop of `etconform watch`, on projects that need no torch."""

import os
import shutil
import signal
import time

import pytest

from harness.watching.journal import stamp_of
from tests.support import ROOT
from tests.watching.watcher import Watcher, save

TESTS = """
    import sys
    import model

    def test_nothing_is_left_of_an_earlier_run():
        assert not hasattr(sys, "mark")
        sys.mark = True

    def test_answer():
        assert model.ANSWER == 1
"""


def test_each_save_gets_a_verdict_and_no_failure_ends_the_watch(tmp_path):
    model = tmp_path / "model.py"
    save(tmp_path / "test_it.py", TESTS)
    save(model, "ANSWER = 1")
    second = int(model.stat().st_mtime) * 10**9
    with Watcher(tmp_path, "-v") as watch:
        assert watch.verdicts() == ["2 passed"]

        # Python takes this for the source of the bytecode that it has.
        (bytecode,) = tmp_path.glob("__pycache__/model.*")
        os.utime(bytecode, ns=(second, second))
        save(tmp_path / ".model.new", "ANSWER = 2")
        os.utime(tmp_path / ".model.new", ns=(second, second + 1000))
        (tmp_path / ".model.new").replace(model)
        assert watch.verdicts() == ["1 failed, 1 passed"]
        assert "model.py changed" in watch.output

        save(model, "ANSWER = 3 - 2")
        assert watch.verdicts() == ["2 passed"]
        assert watch.output.index("::test_answer") < watch.output.index("::test_nothing")

        save(model, "ANSWER = (")
        assert watch.verdicts() == ["1 error"]
        save(model, "import os; os.kill(os.getpid(), 9)")
        assert watch.verdicts() == []
        assert "pytest was killed by signal 9" in watch.output
        model.unlink()
        assert watch.verdicts() == ["1 error"]
        save(model, "ANSWER = 1")
        assert watch.verdicts() == ["2 passed"]

        save(tmp_path / "new/test_new.py", "def test_new(): pass")
        assert watch.verdicts()[-1] == "3 passed"


def test_a_save_during_a_run_counts_and_the_runs_own_files_do_not(tmp_path):
    project, lab = tmp_path / "project", tmp_path / "elsewhere/lab.toml"
    save(tmp_path / "real/lab.toml", "wait")
    lab.parent.mkdir()
    lab.symlink_to(tmp_path / "real/lab.toml")
    save(
        project / "test_it.py",
        f"""
        import pathlib, subprocess

        def test_it():
            pathlib.Path("out").mkdir(exist_ok=True)
            script = pathlib.Path("out/reproducer.py")
            script.write_text(script.read_text() + "#" if script.exists() else "")
            setting = pathlib.Path("{lab}").read_text()
            if setting == "wait":
                print("has read the file", flush=True)
                input()
            if setting == "spawn":
                subprocess.run("touch weights$$.pt", shell=True)
        """,
    )
    with Watcher(project, "-s") as watch:
        watch.until("has read the file")
        lab.write_text("saved")
        print(file=watch.process.stdin, flush=True)
        assert watch.verdicts() == ["1 passed", "1 passed"]
        (project / "notes.log").write_text("no test reads this")
        lab.write_text("spawn")
        # The first time, what a subprocess wrote could as well be a save.
        assert watch.verdicts() == ["1 passed", "1 passed"]
        assert "lab.toml changed" in watch.output


def test_what_only_workers_import_is_watched_and_failures_come_first(tmp_path):
    project, model = tmp_path / "project", tmp_path / "models/model.py"
    save(project / "test_it.py", TESTS)
    save(model, "ANSWER = 2")
    with Watcher(project, "-v", "-p", "xdist.plugin", "-n1", PYTHONPATH=model.parent) as watch:
        assert watch.verdicts() == ["1 failed, 1 passed"]
        save(model, "ANSWER = 1")
        assert watch.verdicts() == ["2 passed"]
        assert watch.output.index("::test_answer") < watch.output.index("::test_nothing")


def test_an_edit_to_etconform_starts_it_afresh_even_if_that_fails(tmp_path):
    ignored = shutil.ignore_patterns("suites", "targets", "runtime")
    shutil.copytree(ROOT / "harness", tmp_path / "copy/harness", ignore=ignored)
    source = tmp_path / "copy/harness/core/installed.py"
    text = source.read_text()
    save(tmp_path / "project/test_it.py", "def test_it(): pass")
    arguments = ("-p", "no:cacheprovider")
    with Watcher(tmp_path / "project", *arguments, PYTHONPATH=tmp_path / "copy") as watch:
        assert watch.verdicts() == ["1 passed"]
        source.write_text(f"{text}(")
        assert watch.verdicts() == []
        assert "SyntaxError" in watch.output
        source.write_text(text)
        assert watch.verdicts() == ["1 passed"]


def test_another_link_to_an_installed_file_is_no_change(tmp_path):
    installed = tmp_path / "installed.py"
    save(installed, "")
    os.link(installed, tmp_path / "cached.py")
    before = stamp_of(str(installed))
    # Past the next tick of the file system's clock.
    time.sleep(0.02)
    os.link(installed, tmp_path / "elsewhere.py")
    assert stamp_of(str(installed)) == before
    save(installed, "edited = True")
    assert stamp_of(str(installed)) != before


def test_the_debugger_gets_the_input(tmp_path):
    save(tmp_path / "test_it.py", "def test_it(): number = 6; assert False")
    with Watcher(tmp_path, "--pdb") as watch:
        print("p f'<{number * 7}>'\ncontinue", file=watch.process.stdin, flush=True)
        assert watch.verdicts() == ["1 failed"]
        assert "<42>" in watch.output


@pytest.mark.parametrize(
    ("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)]
)
def test_a_signal_tears_the_run_down_and_leaves_no_process(tmp_path, send, number):
    save(
        tmp_path / "test_it.py",
        """
        import pathlib, subprocess, time
        import pytest

        @pytest.fixture
        def board():
            yield
            time.sleep(0.2)
            pathlib.Path("released").touch()

        def test_it(board):
            subprocess.run("sleep 600 &", shell=True, start_new_session=True)
            print("is under way", flush=True)
            time.sleep(600)
        """,
    )
    with Watcher(tmp_path, "-s") as watch:
        watch.until("is under way")
        processes = watch.descendants()
        assert len(processes) == 3
        send(watch.process.pid, number)
        assert watch.process.wait(120) == 128 + number
    assert (tmp_path / "released").exists()
    assert not [process for process in processes if process.is_running()]
