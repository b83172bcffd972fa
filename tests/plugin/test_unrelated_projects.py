"""The plugin is loaded for every project in the environment, and must leave them as they are."""

import re
import sys

import pytest

from tests.support import BIN, run

OWN = "MINE = True\n"
USES_OWN = "import harness\n\ndef test_it():\n    assert harness.MINE\n"
PLAIN = """import sys, pytest

def test_good():
    assert not {"torch", "executorch", "numpy", "pydantic"} & sys.modules.keys()

def test_bad():
    assert 1 == 2

@pytest.mark.xfail
def test_known():
    raise ValueError
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_the_output_is_the_same_without_the_plugin(tmp_path):
    write(tmp_path, {"test_plain.py": PLAIN})
    quiet = ["-q", "-rA", "-p", "no:cacheprovider", "-W", "error"]
    texts = [
        re.sub(r" in [\d.]+s.*", "", run(BIN / "pytest", *quiet, *more, cwd=tmp_path).stdout)
        for more in ([], ["-p", "no:etconform"])
    ]
    assert texts[0] == texts[1]
    assert "1 failed, 1 passed, 1 xfailed" in texts[0]
    assert {path.name for path in tmp_path.iterdir()} <= {"test_plain.py", "__pycache__"}


@pytest.mark.parametrize(
    ("command", "files"),
    [
        (
            [sys.executable, "-m", "pytest"],
            {"harness/__init__.py": OWN, "tests/test_a.py": USES_OWN},
        ),
        ([BIN / "pytest"], {"a/test_a.py": "", "b/harness.py": OWN, "b/test_b.py": USES_OWN}),
        ([BIN / "pytest"], {"harness.py": OWN, "t/__init__.py": "", "t/test_a.py": USES_OWN}),
        (
            [BIN / "pytest"],
            {"a/harness.py": OWN, "a/conftest.py": USES_OWN, "a/b/test_a.py": USES_OWN},
        ),
    ],
    ids=["on the path", "beside a test", "above a package", "beside a conftest"],
)
def test_a_project_keeps_a_harness_of_its_own(tmp_path, command, files):
    write(tmp_path, files)
    finished = run(*command, cwd=tmp_path)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert "1 passed" in finished.stdout
