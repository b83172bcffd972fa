"""xdist's workers behind a real sshd on loopback."""

import shutil
import sys

import pytest

from harness.cli import main
from harness.core.cache import cache_folder
from tests.replaying_project import CASES, cases, make, results, run_pytest
from tests.servers import sshd
from tests.support import BIN, run

RETRYING = """
import gc, pytest, pytest_rerunfailures

@pytest.mark.flaky(reruns=1)
def test_it(request):
    servers = [e for e in gc.get_objects() if type(e) is pytest_rerunfailures.ServerStatusDB]
    assert [server.sock_port for server in servers] == [request.config.workerinput["sock_port"]]
    assert request.node.execution_count == 2
"""


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    with sshd(tmp_path_factory.mktemp("sshd")) as server:
        yield (
            f"--tx=ssh={server.host}//ssh_config={server.config}//python={sys.executable}"
            f"//env:ETCONFORM_CACHE={cache_folder()}"
        )


def test_results_failures_and_bundles_come_home(worker, tmp_path):
    home, far = make(tmp_path / "home"), make(tmp_path / "far")
    options = ["test_stored.py", "--report", "out", "--save-bundles", "bundles", "--dist=load"]
    finished = run_pytest(home, *options, *[f"{worker}//chdir={far}"] * 2)
    assert finished.returncode == 1, finished.text
    assert cases(home / "out") == CASES
    assert all(result["facts"]["over_ssh"] for result in results(home / "out"))
    # Nothing but the tests' own file was written over there.
    left = {path.name for path in far.iterdir()} - {"__pycache__", ".pytest_cache", ".hypothesis"}
    assert left == {"test_stored.py", "pytest.ini", "ran.txt"}
    shutil.rmtree(far)
    (failure,) = [home / "out" / r["evidence"] for r in results(home / "out") if r["evidence"]]
    assert main(["judge", str(failure), str(failure / "outputs")]) == 1
    assert main(["judge", str(failure), str(failure / "expected")]) == 0
    assert len(list(home.glob("bundles/*/bundle.json"))) == len(CASES)


def test_a_worker_retries_without_a_port_on_the_controllers_machine(worker, tmp_path):
    """On loopback it could reach one, and on any other machine it could not."""
    (make(tmp_path) / "test_retry.py").write_text(RETRYING)
    finished = run_pytest(tmp_path, "test_retry.py", "--dist=load", worker)
    assert "1 passed, 1 rerun" in finished.stdout, finished.text


def test_a_worker_finds_its_own_installed_suites(worker, tmp_path):
    options = ["suites/test_embedding.py", "--target=cpu", "--tier=smoke", "--report=out"]
    finished = run(BIN / "etconform", "run", *options, "--dist=load", worker, cwd=tmp_path)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    (result,) = results(tmp_path / "out")
    assert result["id"] == "suites/test_embedding.py::test_embedding[small-cpu]"
    assert result["verdict"] == "pass"


def test_a_worker_with_another_toolchain_is_refused(worker, tmp_path):
    (make(tmp_path) / "site/torchao-0.1.dist-info").mkdir(parents=True)
    metadata = "Metadata-Version: 2.1\nName: torchao\nVersion: 0.1\n"
    (tmp_path / "site/torchao-0.1.dist-info/METADATA").write_text(metadata)
    finished = run_pytest(tmp_path, "--dist=load", worker, PYTHONPATH=tmp_path / "site")
    assert finished.returncode == pytest.ExitCode.USAGE_ERROR
    assert "there and 0.1 here" in finished.stderr


@pytest.mark.parametrize(
    ("python", "complaint"),
    [("/absent/python", "A worker did not start"), (f"{sys.executable} -S", "cannot be imported")],
)
def test_a_worker_without_etconform_is_refused(worker, tmp_path, python, complaint):
    finished = run_pytest(make(tmp_path), "--dist=load", worker.replace(sys.executable, python))
    assert finished.returncode == pytest.ExitCode.USAGE_ERROR, finished.text
    assert complaint in finished.stderr
    assert "Traceback" not in finished.text
