"""`pytest -v` shows what the rig is doing, and nothing of an unrelated project's."""

import re

import pytest

from tests.replaying_project import make, run_pytest
from tests.support import BIN, run

UNRELATED = """import logging, sys
{imports}

def test_it(caplog):
    logging.getLogger("{logger}").info("of the project's own")
    assert not caplog.records
    assert not {{"torch", "executorch", "numpy", "pydantic"}} & sys.modules.keys()
"""


@pytest.mark.parametrize(("workers", "prefix"), [("-n0", ""), ("-n1", "[gw0] ")])
def test_a_passing_test_shows_its_steps(tmp_path, workers, prefix):
    finished = run_pytest(make(tmp_path), "-v", workers, "-k", "two_results", "--report=out")
    assert finished.returncode == 0, finished.text
    running = rf"^{re.escape(prefix)}\d\d:\d\d:\d\d Running "
    assert len(re.findall(running, finished.stderr, re.MULTILINE)) == 2
    assert finished.stderr.count("report.html") == 1
    assert "Running " not in finished.stdout


def test_nothing_is_shown_without_the_option(tmp_path):
    finished = run_pytest(make(tmp_path), "-k", "wrong", "--report=out")
    assert "1 failed" in finished.stdout
    assert not finished.stderr
    assert "Running " not in finished.stdout


@pytest.mark.parametrize(
    ("imports", "logger"), [("", "harness"), ("import harness", "harness.core")]
)
def test_an_unrelated_project_is_left_as_it_is(tmp_path, imports, logger):
    (tmp_path / "test_own.py").write_text(UNRELATED.format(imports=imports, logger=logger))
    if imports:
        (tmp_path / "harness.py").touch()
    texts = []
    for more in ([], ["-p", "no:etconform"]):
        finished = run(BIN / "pytest", "-v", "--no-header", *more, cwd=tmp_path)
        assert finished.returncode == 0, finished.stdout
        texts.append(re.sub(r"=+ 1 passed in .*", "", finished.stdout + finished.stderr))
    assert texts[0] == texts[1]
