"""Samsung's real quantizer, passes, partitioner and builders, around stand-ins for its SDK."""

import json
import random
import sys

import numpy as np
import pytest

from harness.core.values import Value
from harness.judging.bundle_files import load_bundle
from harness.judging.judge import judge
from harness.targets import samsung_sdk
from harness.targets.boards.chipsets import compiled_for
from tests.support import BIN, ON_1_5, ROOT, run, script
from tests.targets.boards.phone import Fault
from tests.targets.boards.rig import attempt, board_of, write_lab

pytestmark = pytest.mark.skipif(ON_1_5, reason="EnnPassManager needs ExecuTorch 1.6")
SDK = ROOT / "tests/doubles/samsung_sdk"
DEPTHWISE = ("suites/test_depthwise_conv.py", "--tier=smoke")


def pytest_run(report, *words, status=0, **environment):
    finished = run(BIN / "pytest", *words, f"--report={report}", cwd=ROOT, **environment)
    assert finished.returncode == status, finished.stdout + finished.stderr
    return list(map(json.loads, (report / "results.jsonl").read_text().splitlines()))


@pytest.fixture(scope="module")
def enn_runner(tmp_path_factory):
    double = f'OPENBLAS_NUM_THREADS=1 exec {sys.executable} {ROOT}/tests/doubles/enn_runner.py "$@"'
    return script(tmp_path_factory.mktemp("enn") / "enn_executor_runner", double)


@pytest.fixture(scope="module")
def saved(tmp_path_factory, adb_server):
    """What a host with the compiler and no board leaves, for the E9965."""
    report = tmp_path_factory.mktemp("saved")
    words = (*DEPTHWISE, "-k", "exynos and 2d_")
    # A module's fixture is made before those that clear the user's variables.
    variables = adb_server | {"ETCONFORM_CHIPSET": "e9965", "ETCONFORM_LAB": ""}
    results = pytest_run(report, *words, status=1, PYTHONPATH=SDK, **variables)
    assert [(result["verdict"], result["stage"]) for result in results] == [("not_run", "run")] * 2
    assert all(result["settings"] == {"chipset": "E9965"} for result in results)
    return {result["target"]: load_bundle(report / result["evidence"]) for result in results}


@pytest.mark.skipif(not samsung_sdk.missing_compiler(), reason="Samsung's SDK is installed")
def test_without_the_sdk_the_earlier_stages_run_and_adb_is_left_alone(tmp_path):
    adb = script(tmp_path / "bin/adb", f"touch {tmp_path}/called")
    path = f"{adb.parent}:{BIN}:/usr/bin:/bin"
    results = pytest_run(tmp_path / "out", *DEPTHWISE, "-k", "exynos and 2d_", status=1, PATH=path)
    assert [(result["verdict"], result["stage"]) for result in results] == [
        ("not_run", "partition")
    ] * 2
    assert all("LiteCore SDK" in result["message"] and result["operators"] for result in results)
    named = run(BIN / "pytest", *DEPTHWISE, "--target=exynos_int8", cwd=ROOT, PATH=path)
    assert named.returncode != 0
    assert "LiteCore SDK" in named.stderr
    assert "LiteCore SDK" in " ".join(run(BIN / "etconform", "doctor", PATH=path).stdout.split())
    assert not (tmp_path / "called").exists()


def test_a_vendors_run_survives_a_board_that_drops(plug_in, enn_runner, tmp_path):
    phones = {"a": plug_in(), "b": plug_in()}
    phones["a"].fault = Fault("run", "unplug", random.Random(0))
    tables = {
        name: {"serial": phone.serial, "runner": enn_runner} for name, phone in phones.items()
    }
    lab = write_lab(tmp_path / "lab.toml", tables)
    results = pytest_run(
        tmp_path / "out", *DEPTHWISE, "-k", "exynos", f"--lab={lab}", PYTHONPATH=SDK
    )
    assert [(result["verdict"], result["delegates"]) for result in results] == [("pass", 1)] * 4
    assert {result["rules"][0] for result in results} == {"float", "quantized"}
    (first,) = (earlier for result in results for earlier in result["earlier_attempts"])
    assert (first["verdict"], first["device_identity"]["board"]) == ("infra_error", "a")
    assert {result["device_identity"]["board"] for result in results} == {"b"}


def test_a_program_goes_only_to_a_board_of_its_chipset(saved, plug_in, enn_runner, monkeypatch):
    monkeypatch.setenv("ETCONFORM_BOARD_RUNNER", str(enn_runner))
    bundle = saved["exynos_int8"]
    assert compiled_for(bundle.program) == "E9965"
    older, other = plug_in(soc="s5e9955"), plug_in(soc="SM8650")
    # The target here compiles for the E9955. It is the program that counts.
    outcome = attempt(None, "exynos_int8", bundle)
    assert outcome.verdict == "not_run"
    assert "it is an E9955, and the program is for the E9965" in outcome.message
    assert older.stored + other.stored == []
    right = plug_in(soc="s5e9965")
    outcome = attempt(None, "exynos_int8", bundle)
    assert (outcome.verdict, board_of(outcome)) == ("pass", right.serial)


def test_a_runner_without_the_back_end_or_the_kernels(saved, plug_in, runner, enn_runner, tmp_path):
    board = {"serial": plug_in(soc="s5e9965").serial}
    lab = write_lab(tmp_path / "lab.toml", {"a": board | {"runner": runner}})
    outcome = attempt(lab, "exynos_fp16", saved["exynos_fp16"])
    assert outcome.verdict == "infra_error"
    assert "an ExecuTorch that has ENN" in outcome.message
    outcome = attempt(write_lab(lab, {"a": board | {"runner": enn_runner}}))
    assert outcome.verdict == "not_run"
    assert "Name etconform's runner" in outcome.message


def test_the_float_rule_admits_float16_and_nothing_coarser(saved):
    bundle = saved["exynos_fp16"]

    def verdict(change):
        outputs = [(Value.of(change(input_set.expected[0].array)),) for input_set in bundle.sets]
        return judge(bundle, outputs).verdict

    assert verdict(lambda x: x.astype(np.float16).astype(np.float32)) == "pass"
    assert verdict(lambda x: x * np.float32(1.005)) == "mismatch"
    assert verdict(lambda x: x + np.float32(0.005)) == "mismatch"
    assert verdict(lambda x: np.rint(x * 32) / 32) == "mismatch"
