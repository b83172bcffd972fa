"""etconform as users install it: away from the checkout, read-only, under a path with a space."""

import os
import shlex
import shutil
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness.results.results_file import read_results
from tests.servers import require
from tests.support import BIN, ROOT, run, script

_PACKAGES = Path(sysconfig.get_path("purelib"))
# Modes do not bind root unless it gives up this capability.
_BOUND_BY_MODES = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []


def succeed(*command, **arguments):
    finished = run(*command, **arguments)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished


@dataclass
class Environment:
    """A virtual environment that borrows this one's dependencies, but not its etconform."""

    root: Path

    def __post_init__(self):
        succeed(sys.executable, "-m", "venv", "--without-pip", self.root)
        self.packages = self.root / _PACKAGES.relative_to(sys.prefix)
        for entry in _PACKAGES.iterdir():
            if "etconform" not in entry.name and entry.name != "__pycache__":
                (self.packages / entry.name).symlink_to(entry)
        # A run that names no target looks for boards, and must not reach this machine's.
        script(self.root / "bin/adb", "echo List of devices attached")

    def install(self, *what):
        options = ["--no-deps", "--no-index", "--no-build-isolation", "--no-cache", "--no-config"]
        succeed(
            require("uv", "uv"),
            "pip",
            "install",
            "--python",
            self.root / "bin/python",
            *options,
            *what,
        )

    def own_paths(self):
        tops = [path for path in self.packages.iterdir() if not path.is_symlink()]
        return [self.packages, *tops, *(path for top in tops for path in top.rglob("*"))]

    def contents(self):
        files = (path for path in self.own_paths() if path.is_file())
        return {str(path.relative_to(self.packages)): path.read_bytes() for path in files}

    def etconform(self, *words, cwd, **environment):
        given = {"ETCONFORM_CACHE": self.root.parent / "the cache", "PYTHONPATH": ""} | environment
        path = os.pathsep.join([str(self.root / "bin"), os.environ["PATH"], str(BIN)])
        command = self.root / "bin/etconform"
        return run(*_BOUND_BY_MODES, command, *words, cwd=cwd, PATH=path, **given)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The working tree, as a repository of its own."""
    folder = tmp_path_factory.mktemp("installed") / "a b" / "source"
    hidden = shutil.ignore_patterns(".?*", "__pycache__", "dist")
    shutil.copytree(ROOT, folder, ignore=hidden, symlinks=True)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
        succeed(*git, *words)
    return folder


@pytest.fixture(scope="module")
def installed(source):
    wheels = source.parent / "wheels"
    succeed(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", wheels, cwd=source)
    environment = Environment(source.parent / "from a wheel")
    environment.install(*wheels.glob("*.whl"), source / "examples/vendor")
    for path in environment.own_paths():
        path.chmod(path.stat().st_mode & ~0o222)
    yield environment
    for path in environment.own_paths():
        path.chmod(path.stat().st_mode | 0o200)


@pytest.fixture
def empty(tmp_path):
    (tmp_path / "an empty folder").mkdir()
    return tmp_path / "an empty folder"


@pytest.mark.long
def test_our_suites_and_a_vendors_run_from_a_read_only_package(installed, empty):
    before = installed.contents()
    ours = "u85 and not a16w8 and (1x6x4x4_k2_m2 or 1x4x9x9_k3_m2_s3_p1)"
    words = ["run", "-k", f"({ours}) or keyword_spotting", "--report", "my report"]
    finished = installed.etconform(*words, cwd=empty)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert "warning" not in finished.stdout
    results = {result.id: result for result in read_results(empty / "my report")}
    depthwise = "suites/test_depthwise_conv.py::test_depthwise_conv[{}-u85]".format
    vendors = "example_vendor/suites/test_keyword_spotting.py::test_keyword_spotting[{}]".format
    assert {
        id: (result.verdict, result.device, result.expected) for id, result in results.items()
    } == {
        depthwise("2d_1x6x4x4_k2_m2"): ("pass", "emulator", False),
        depthwise("2d_1x4x9x9_k3_m2_s3_p1"): ("mismatch", "emulator", True),
        vendors("classifier-example_int8"): ("pass", "example_tool", False),
        vendors("temporal_filter-example_int8"): ("unsupported", None, False),
    }
    assert "example_tool" in (empty / "my report/report.html").read_text()
    covered = installed.etconform("coverage", "my report", cwd=empty).stdout
    assert "example_int8: 2 of 6 declared operators executed" in covered
    assert "aten.convolution.default: int8 x2" in covered
    assert [path.name for path in empty.iterdir()] == ["my report"]
    assert installed.contents() == before

    repeat = shlex.split(results[vendors("classifier-example_int8")].repeat)
    assert repeat[:3] == ["etconform", "run", vendors("classifier-example_int8")]
    assert "1 test collected" in installed.etconform(*repeat[1:], "--co", cwd=empty).stdout


@pytest.fixture(scope="module")
def from_git(source):
    environment = Environment(source.parent / "from git")
    environment.install(f"git+{source.as_uri()}")
    return environment


def test_a_git_url_installs_what_the_wheel_does(source, installed, from_git):
    environment = from_git

    def code(install):
        left_out = ("example_vendor", ".dist-info", "__pycache__")
        files = install.contents().items()
        return {name: data for name, data in files if not any(part in name for part in left_out)}

    assert code(environment) == code(installed)
    assert "harness/runtime/CMakeLists.txt" in code(environment)
    assert "run " in environment.etconform("--help", cwd=source.parent).stdout


PROJECTS_TEST = """
import runtime, suites, targets, torch
from harness import check

def test_mine():
    assert check(torch.nn.Tanh(), torch.arange(4.0))
    import suites.mine
    assert (runtime.OWNER, suites.mine.OWNER, targets.OWNER) == ("project",) * 3
"""


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_a_project_keeps_the_names_of_our_checkouts_folders(request, origin, empty):
    environment = request.getfixturevalue({"wheel": "installed", "git": "from_git"}[origin])
    tops = {name.partition("/")[0] for name in environment.contents()}
    assert not tops & {"targets", "suites", "runtime"}
    (empty / "suites").mkdir()
    for name in ("targets.py", "runtime.py", "suites/__init__.py", "suites/mine.py"):
        (empty / name).write_text("OWNER = 'project'")
    (empty / "test_mine.py").write_text(PROJECTS_TEST)
    ours = "suites/test_quantized_ops.py::test_quantized_ops[add-cpu]"
    finished = environment.etconform("run", ours, "test_mine.py", cwd=empty, PYTHONPATH=empty)
    assert "2 passed" in finished.stdout, finished.stdout + finished.stderr


def only_message(finished):
    assert finished.returncode == 2, finished.stdout + finished.stderr
    (message,) = (finished.stdout + finished.stderr).strip().splitlines()
    return message


def test_a_missing_compiler_gives_one_message(empty):
    finished = run(BIN / "etconform", "run", "-k", "u85", cwd=empty, PATH=BIN, CXX="")
    assert "no C++ compiler was found; install g++" in only_message(finished)


@pytest.mark.parametrize("version", ["1.4.0", "1.7.0a0+1234abc"])
def test_an_unsupported_executorch_gives_one_message(installed, tmp_path, empty, version):
    record = tmp_path / f"executorch-{version}.dist-info"
    record.mkdir()
    (record / "METADATA").write_text(f"Name: executorch\nVersion: {version}\n")
    for words in (["run", "-k", "u85"], ["doctor", "--target=u85"]):
        message = only_message(installed.etconform(*words, cwd=empty, PYTHONPATH=tmp_path))
        assert f"ExecuTorch {version} is not supported. Run `pip install 'executorch" in message
    anyway = {"PYTHONPATH": tmp_path, "ETCONFORM_ANY_EXECUTORCH": 1}
    assert version in installed.etconform("doctor", "--target=u85", cwd=empty, **anyway).stdout


def test_named_tests_run_in_place_of_the_suites(empty):
    (empty / "mine").mkdir()
    (empty / "mine/test_mine.py").write_text("def test_it():\n    pass\n")
    (empty / "out.py").mkdir()
    words = ["run", "--report", "out.py", "mine", "--target", "cpu"]
    assert "collected 1 item" in succeed(BIN / "etconform", *words, cwd=empty).stdout
