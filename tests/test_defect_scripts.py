"""The scripts in defects/ stand alone, are documented, and still show their defects."""

import ast
import os
import subprocess
import sys

import pytest

from tests.support import ON_1_5, ROOT

SCRIPTS = sorted((ROOT / "defects").glob("*.py"))
SAMPLE = ("cond_results_share_memory", "xnnpack_ignores_alpha_and_beta")
TOOLCHAIN = {"executorch", "torch", "torchao", "tosa_reference_model"}
# Faults of a script's own, which would end it in an error too.
BROKEN = ("ImportError", "ModuleNotFoundError", "NameError", "SyntaxError")


def test_each_script_needs_only_executorch_and_has_a_line_and_an_expectation():
    page = (ROOT / "docs/defects.md").read_text()
    expected = "".join(path.read_text() for path in (ROOT / "suites/expectations").iterdir())
    assert SCRIPTS
    for script in SCRIPTS:
        nodes = list(ast.walk(ast.parse(script.read_text())))
        imported = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
        imported += [
            own.name for node in nodes if isinstance(node, ast.Import) for own in node.names
        ]
        packages = {name.partition(".")[0] for name in imported}
        assert packages <= TOOLCHAIN | sys.stdlib_module_names, script.name
        assert f"defects/{script.name}" in page
        assert f"defects/{script.name}" in expected


@pytest.mark.skipif(ON_1_5, reason="the scripts are for ExecuTorch 1.6")
@pytest.mark.parametrize(
    "script",
    [own for own in SCRIPTS if own.stem in SAMPLE or os.environ.get("ETCONFORM_TEST_ALL_DEFECTS")],
    ids=lambda script: script.stem,
)
def test_a_script_ends_in_an_error(script, tmp_path):
    command = [sys.executable, "-u", script]
    ended = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, timeout=600, check=False
    )
    assert ended.returncode != 0
    assert ended.stdout
    assert not any(name in ended.stderr for name in BROKEN)
