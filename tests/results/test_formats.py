"""Files as format 1 stored them. They must open in every later release, so never edit them."""

import json

import pytest

from harness import Result
from harness.cli import main
from harness.interfaces.registry import load_target, pick_devices
from harness.judging.bundle_files import load_bundle
from harness.reports.run_reader import RunReader
from harness.results.expectations import load_expectations
from harness.results.results_file import parse_result
from harness.running.engine import run_bundle
from harness.targets.lab import read_lab
from tests.support import ROOT

V1 = ROOT / "tests/formats/v1"


@pytest.mark.parametrize("target", ["cpu", "u55"])
def test_a_bundle_still_runs_and_passes(target):
    bundle = load_bundle(V1 / f"{target}-bundle")
    (outcome,) = run_bundle(bundle, pick_devices(load_target(target, None), ()), 120)
    assert outcome.verdict == "pass", outcome.message


def test_a_format_2_bundle_keeps_its_delegation_problem():
    folder = V1.parent / "v2/partly-delegated-bundle"
    devices = pick_devices(load_target("xnnpack", None), ())
    (outcome,) = run_bundle(load_bundle(folder), devices, 120)
    assert (outcome.verdict, "aten.erf" in outcome.message) == ("not_delegated", True)
    assert main(["judge", str(folder), str(folder / "expected")]) == 1


@pytest.mark.parametrize(("format", "line"), [(1, "ValueError: No rank"), (2, "A pass failed")])
def test_only_format_1_takes_its_cause_from_the_message(format, line):
    stored = json.loads((V1 / "results.jsonl").read_text().splitlines()[1])
    stored |= {"format": format, "message": "A pass failed\nCause: ValueError: No rank\nMore"}
    result = parse_result(json.dumps(stored | {"earlier_attempts": [stored]}).encode(), "line 1")
    assert [result.main_line, result.earlier_attempts[0].main_line] == [line, line]
    assert result.message == stored["message"]


def test_a_format_2_scenario_with_a_data_file_still_runs_and_passes():
    bundle = load_bundle(V1.parent / "v2/scenario-bundle")
    assert (bundle.methods, len(bundle.data)) == (["forward", "decay"], 1)
    (outcome,) = run_bundle(bundle, pick_devices(load_target("cpu", None), ()), 120)
    assert outcome.verdict == "pass", outcome.message


def test_format_2_results_lose_nothing():
    lines = (V1.parent / "v2/results.jsonl").read_text().splitlines()
    results = [parse_result(line.encode(), "a line") for line in lines]
    assert results[-1].layers and results[-1].memory["scratch"] and results[-1].estimates["cycles"]
    for line, result in zip(lines, results, strict=True):
        assert json.loads(line).items() <= result.model_dump(mode="json").items()


def test_results_lose_nothing():
    lines = (V1 / "results.jsonl").read_text().splitlines()
    results = [Result.model_validate_json(line) for line in lines]
    assert [result.verdict for result in results] == ["pass", "mismatch"]
    for line, result in zip(lines, results, strict=True):
        assert json.loads(line).items() <= result.model_dump(mode="json").items()


@pytest.mark.parametrize(
    ("folder", "count", "gap"),
    [
        ("v1/run", 3, "did not finish"),
        ("v2/run", 2, "Missing: 1."),
        ("v2/merged-run", 2, "Missing: 1."),
    ],
)
def test_a_run_keeps_its_results_and_its_gaps(folder, count, gap):
    reader = RunReader()
    assert len(list(reader.read(V1.parent / folder))) == count
    (found,) = reader.gaps()
    assert gap in found


def test_a_lab_file():
    lab = read_lab(V1 / "lab.toml")["u85"]
    assert (lab.npu.accelerator, lab.fvp.firmware_macs) == ("ethos-u85-256", 256)


def test_an_expectation_file():
    (expectation,) = load_expectations(V1)
    assert expectation.names("depthwise_conv", "2d_1x4x9x9_k3_m2_s3_p1", "u85")
