"""Samsung's tester under pytest, with stand-ins for the compiler and the board."""

import json
import sys

import pytest

from harness.targets import samsung_sdk
from tests.support import BIN, ROOT, run, script
from tests.targets.boards.rig import write_lab

pytestmark = pytest.mark.skipif(
    not samsung_sdk.missing_compiler(), reason="Samsung's SDK is installed"
)

TESTS = """
import unittest

from executorch.backends.samsung.serialization.compile_options import (
    gen_samsung_backend_compile_spec,
)
from executorch.backends.test.harness.stages import RunPasses

from harness.upstream import SamsungTester
from tests.upstream.support import Add, inputs, subtracting


def exported():
    return SamsungTester(Add(), inputs(), [gen_samsung_backend_compile_spec("E9965")]).export()


def run(tester):
    tester.to_edge_transform_and_lower().to_executorch().run_method_and_compare_outputs(atol=100)


class TestAdd(unittest.TestCase):
    def test_sound(self):
        run(exported())

    def test_faulty(self):
        run(exported().run_passes(RunPasses(None, pass_functions=[subtracting])))

    def test_known_defect(self):
        exported().check(["aten.mul"])

    def test_graph_alone(self):
        exported().check(["aten.add"])

    def test_nothing(self):
        exported()
"""
EXPECTATION = """
format = 2
[[expect]]
suite = "add"
case = "TestAdd::test_known_defect"
target = "exynos_fp16"
verdict = "lowering_error"
stage = "export"
message = "aten.mul"
toolchain = { executorch = ">=1.5" }
reason = "Planted"
"""


def test_its_verdicts_reach_pytest_and_the_report(plug_in, tmp_path):
    double = f'OPENBLAS_NUM_THREADS=1 exec {sys.executable} {ROOT}/tests/doubles/enn_runner.py "$@"'
    board = {
        "serial": plug_in(soc="s5e9965").serial,
        "runner": script(tmp_path / "enn_executor_runner", double),
    }
    lab = write_lab(tmp_path / "lab.toml", {"a": board})
    project = tmp_path / "project"
    (project / "expectations").mkdir(parents=True)
    (project / "expectations/known.toml").write_text(EXPECTATION)
    (project / "test_add.py").write_text(TESTS)
    path = f"{ROOT}:{ROOT}/tests/doubles/samsung_sdk"
    finished = run(BIN / "pytest", f"--lab={lab}", "--report=out", cwd=project, PYTHONPATH=path)
    assert "1 failed, 2 passed, 1 skipped, 1 xfailed" in finished.stdout, finished.stdout
    lines = (project / "out/results.jsonl").read_text().splitlines()
    results = {result["case"].partition("::")[2]: result for result in map(json.loads, lines)}
    assert {name: result["verdict"] for name, result in results.items()} == {
        "test_sound": "pass",
        "test_faulty": "mismatch",
        "test_known_defect": "lowering_error",
        "test_graph_alone": "not_run",
        "test_nothing": "not_run",
    }
    assert results["test_sound"]["settings"] == {"chipset": "E9965"}


def test_without_the_compiler_it_quantizes_and_then_ends_as_not_run():
    from harness import UsageError, VerdictError
    from harness.upstream import SamsungTester
    from tests.upstream.support import Add, inputs

    with pytest.raises(UsageError, match="checker_config"):
        SamsungTester(Add(), inputs()).quantize(checker_config=object())
    tester = SamsungTester(Add(), inputs()).quantize().export().check(["quantize_per_tensor"])
    with pytest.raises(VerdictError, match="LiteCore SDK") as raised:
        tester.to_edge_transform_and_lower()
    result = raised.value.result
    assert (result.verdict, result.stage, result.target) == ("not_run", "partition", "exynos_int8")
