"""Only what etconform made is overwritten, moved or deleted, and no link is followed."""

import os
import shutil
from pathlib import Path

import pytest

from harness.cli import main
from harness.core.verdicts import Failure, Stage
from harness.lowering.blame import blaming
from harness.plugin.options import Run
from harness.plugin.result_files import ResultFiles
from harness.reports import REPORT_FILES
from harness.results.results_file import read_results
from tests.replaying_project import BUNDLE, make, run_pytest
from tests.sample_results import result, saved, saved_run
from tests.support import BIN, ROOT, run

FILES = ["run.json", "results.jsonl", "finished.jsonl", *REPORT_FILES, ".lock"]
FOLDERS = ["failures", "cases", "earlier"]
RELEASED = ROOT / "tests/formats/released-reports"


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text='{"format": 1, "mine": true}'):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)
    return Path(name).absolute()


def everything(folder="."):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def assert_refused(name, capsys):
    source = saved(Path("source"), result())
    before = everything()
    for command in (["report", source, "--out", "out"], ["replay", str(BUNDLE), "--report", "out"]):
        assert main(command) == 2
        printed = capsys.readouterr()
        assert f"out holds {name}" in printed.err
        assert not printed.out
    assert everything() == before


@pytest.mark.parametrize("beside_a_run", [False, True])
@pytest.mark.parametrize(
    "name", [*FILES, *FOLDERS, "failures/notes.txt", "cases/2024/1/a", "cases/a-0123abcd/notes"]
)
def test_someone_elses_file_is_refused_before_any_work(name, beside_a_run, capsys):
    if beside_a_run:
        saved_run(Path("out"), result())
    write(f"out/{name}")
    assert_refused(name.partition("/")[0], capsys)


@pytest.mark.parametrize("name", [*FILES, *FOLDERS, "failures/a-0123abcd"])
@pytest.mark.parametrize("dangling", [False, True])
def test_a_link_under_one_of_our_names_is_refused(name, dangling, capsys):
    assert main(["report", saved_run(Path("outside"), result())]) == 0
    for folder in (*FOLDERS, "failures/a-0123abcd"):
        Path("outside", folder).mkdir()
    Path("out", name).parent.mkdir(parents=True)
    Path("out", name).symlink_to(Path("absent" if dangling else "outside", name).absolute())
    capsys.readouterr()
    assert_refused(name.partition("/")[0], capsys)


def test_pytest_refuses_such_a_folder_and_runs_nothing(tmp_path):
    make(tmp_path)
    mine = [write(name) for name in ("summary.md", "cases/first.json")]
    for options in ([], ["--resume"]):
        finished = run_pytest(tmp_path, "--report", ".", *options)
        assert finished.returncode == pytest.ExitCode.USAGE_ERROR
        assert "holds summary.md, cases" in finished.stderr
    assert all("mine" in path.read_text() for path in mine)
    assert not {"ran.txt", ".lock", "run.json"} & {path.name for path in tmp_path.iterdir()}


def test_pytests_own_junit_file_cannot_share_our_name(tmp_path):
    finished = run_pytest(make(tmp_path), "--report=out", "--junit-xml=out/junit.xml")
    assert "Give --junit-xml another file" in finished.stderr


@pytest.mark.parametrize("name", REPORT_FILES)
def test_writing_a_runs_reports_again_spares_someone_elses(name):
    mine = write(f"{saved(Path('run'), result())}/{name}")
    assert main(["report", "run"]) == 2
    assert "mine" in mine.read_text()


def test_other_files_and_links_in_the_folder_are_left_alone():
    precious = write("precious.txt")
    mine = [precious, write("out/notes.txt"), write("out/.run.json.part")]
    for name in REPORT_FILES:
        Path(f"out/.{name}.part").symlink_to(precious)
    assert main(["replay", str(BUNDLE), "--report", "out"]) == 0
    assert main(["report", "out"]) == 0
    assert main(["report", "out", saved(Path("more"), result(toolchain={})), "--out", "out"]) == 0
    assert all("mine" in path.read_text() for path in mine)
    assert Path("out/.summary.md.part").is_symlink()


@pytest.mark.parametrize("name", ["results.jsonl", "run.json"])
def test_a_link_out_of_a_run_is_not_read(name, capsys):
    for folder in ("run", "outside"):
        saved_run(Path(folder), result())
    Path("run", name).unlink()
    Path("run", name).symlink_to(f"../outside/{name}")
    assert main(["report", "run", "--out", "out"]) == 2
    assert "is a link out of the run's folder" in capsys.readouterr().err


def test_a_merge_neither_copies_nor_writes_through_links():
    secret = write("outside/secret.txt")
    first = saved(Path("a"), result("a", "crash", evidence="failures/x"))
    second = saved(Path("b"), result("b", "crash", evidence="failures/x/sub/planted"))
    write("a/failures/x/log.txt")
    write("b/failures/x/sub/planted/log.txt")
    Path("a/failures/x/sub").symlink_to(secret.parent)
    Path("a/failures/x/program.pte").symlink_to(secret)
    os.mkfifo("a/failures/x/pipe")
    for _ in range(2):
        assert main(["report", first, second, "--out", "out"]) == 0
    assert list(secret.parent.iterdir()) == [secret]
    for merged in read_results(Path("out")):
        assert [path.name for path in Path("out", merged.evidence).iterdir()] == ["log.txt"]


@pytest.mark.parametrize("folder", [RELEASED, ROOT / "tests/formats/v1/run"], ids=["merge", "run"])
def test_a_released_versions_folder_is_ours(folder):
    names = {path.name for path in shutil.copytree(folder, Path("out")).iterdir()}
    assert main(["replay", str(BUNDLE), "--report", "out"]) == 0
    assert {path.name for path in Path("out/earlier/1").iterdir()} == names


@pytest.mark.parametrize("name", ["../escape", "/escape"])
def test_a_workers_file_stays_within_its_folder(name, tmp_path):
    asked = Run((), "full", tmp_path / "out", {})
    ResultFiles({name.replace("/e", f"{tmp_path}/e") if name[0] == "/" else name: b""}, {}).deliver(
        result(), asked
    )
    assert "outside its folder" in asked.write_errors[0]
    assert not everything()


def test_saving_bundles_again_deletes_nothing_of_the_users(tmp_path):
    options = ["--save-bundles=bundles", "-k", "test_many and 0"]
    assert run_pytest(make(tmp_path), *options).returncode == 0
    (bundle,) = Path("bundles").iterdir()
    notes = write(bundle / "notes.txt")
    assert run_pytest(tmp_path, *options).returncode == 0
    assert notes.exists()
    bundle.rename("elsewhere")
    bundle.symlink_to(tmp_path / "elsewhere")
    finished = run_pytest(tmp_path, *options)
    assert finished.returncode == pytest.ExitCode.USAGE_ERROR
    assert "is a link" in finished.stderr


def with_small_files(*command):
    """No file may grow past 6 KiB."""
    return run("bash", "-c", 'ulimit -f 6 && exec "$@"', "bash", *command)


@pytest.mark.parametrize(
    "options", [["-k", "many"], ["-k", "many", "-n1"], ["-k", "without"], ["-k", "wrong", "-n1"]]
)
def test_a_run_that_cannot_write_says_so_and_can_be_resumed(tmp_path, options):
    arguments = ["--target=cpu", "--report=out", *options]
    make(tmp_path)
    finished = with_small_files(BIN / "pytest", *arguments)
    assert finished.returncode == pytest.ExitCode.USAGE_ERROR, finished.stdout + finished.stderr
    assert "File too large. Raise the limit" in finished.stderr
    for noise in ("Traceback", "INTERNALERROR", "OSError"):
        assert noise not in finished.stdout + finished.stderr
    assert not list(Path("out").glob(".*.part"))
    assert run_pytest(tmp_path, *arguments, "--resume").returncode == ("wrong" in options)
    verdicts = [stored.verdict for stored in read_results(Path("out"))]
    assert verdicts == {"many": ["pass"] * 6, "without": [], "wrong": ["mismatch"]}[options[1]]


@pytest.mark.parametrize(
    "command",
    [["report", "run"], ["report", "run", "--out=out"], ["replay", BUNDLE, "--report=out"]],
)
def test_a_command_that_cannot_write_says_so(command):
    saved(Path("run"), result())
    finished = with_small_files(BIN / "etconform", *command)
    assert finished.returncode == 2
    assert "Cannot write a report in" in finished.stderr


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="this system has no /dev/full")
def test_a_full_disk_during_lowering_is_not_the_toolchains_fault():
    with pytest.raises(Failure, match="Free some space") as raised, blaming(Stage.PARTITION):
        Path("/dev/full").write_bytes(b"a compiler's temporary file")
    assert raised.value.verdict == "infra_error"
