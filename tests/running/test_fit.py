"""Memory against budgets and devices' sizes, on stored programs and without torch."""

import dataclasses
import json

import pytest

from harness.certification.assessment import Assessor, Mark
from harness.certification.must_pass import Listed, MustPass
from harness.cli import main
from harness.core.verdicts import Failure, Verdict
from harness.interfaces.backend import Estimates
from harness.interfaces.device import DeviceMemory
from harness.interfaces.registry import load_target
from harness.judging.bundle_files import bundle_files, load_bundle, save_bundle
from harness.programs.pte import read_program
from harness.running.costs import assess_fit
from harness.running.engine import run_bundle
from harness.targets.devices.emulator import Emulator
from tests.support import ROOT

BUNDLE = load_bundle(ROOT / "tests/formats/v1/u55-bundle")
MEMORY = read_program(BUNDLE.program).memory
IN_SRAM = MEMORY["scratch"] + MEMORY["planned"]


class Small(Emulator):
    memory = DeviceMemory(sram=MEMORY["scratch"] - 1)

    def run(self, job):
        raise AssertionError("a program that is beyond the device must not run")


@pytest.fixture
def lab(tmp_path):
    def write(text, family="u55"):
        (path := tmp_path / "lab.toml").write_text(f"[npu.{family}]\n{text}\n")
        return path

    return write


def emulator(lab, target="u55"):
    return next(d for d in load_target(target, lab).devices if d.name == "emulator")


def result_on(device, bundle=BUNDLE):
    (outcome,) = run_bundle(bundle, [device], 120)
    return outcome.to_result(bundle.provenance)


def test_without_a_budget_memory_is_only_reported():
    result = result_on(emulator(None))
    assert (result.verdict, result.memory, result.memory_uses) == ("pass", MEMORY, ())
    assert list(MEMORY) == ["constants", "planned", "scratch", "fast_scratch"]
    assert result.pools["method_pool"] > MEMORY["planned"]


@pytest.mark.parametrize(("key", "needed"), [("sram", IN_SRAM), ("flash", len(BUNDLE.program))])
def test_a_budget_holds_to_the_byte(lab, key, needed):
    assert result_on(emulator(lab(f"{key} = {needed}"))).verdict == "pass"
    result = result_on(emulator(lab(f"{key} = {needed - 1}")))
    assert (result.verdict, result.stage) == ("does_not_fit", "run")
    for words in (
        f"needs {needed:,} bytes",
        f"allows {needed - 1:,}",
        "What would help",
        "ran all",
    ):
        assert words in result.message


@pytest.mark.parametrize(
    ("config", "mode", "parts"),
    [
        ("Ethos_U55_High_End_Embedded", "Shared_Sram", {"scratch", "planned"}),
        ("Ethos_U55_High_End_Embedded", "Sram_Only", {"scratch", "planned", "constants"}),
        ("Ethos_U85_SYS_DRAM_Mid", "Shared_Sram", {"scratch"}),
        ("Ethos_U85_SYS_DRAM_Mid", "Sram_Only", {"scratch", "planned", "constants"}),
        ("Ethos_U85_SYS_DRAM_Mid", "Dedicated_Sram", set()),
    ],
)
def test_the_programs_own_memory_mode_decides_what_lies_in_sram(lab, config, mode, parts):
    old = b"--system-config=Ethos_U55_High_End_Embedded --memory-mode=Shared_Sram"
    new = f"--system-config={config} --memory-mode={mode}".encode().ljust(len(old))
    assert old in BUNDLE.program
    bundle = dataclasses.replace(BUNDLE, program=BUNDLE.program.replace(old, new))
    uses = assess_fit(bundle, emulator(lab('sram = "1 MiB"'))).uses
    assert {part for use in uses for part in use.parts} == parts


def test_a_wrong_output_is_graver_and_work_on_the_cpu_is_not(lab):
    device = emulator(lab("sram = 1"))
    first, second, *_ = BUNDLE.sets
    swapped = (dataclasses.replace(first, inputs=second.inputs),)
    wrong = result_on(device, dataclasses.replace(BUNDLE, sets=swapped))
    assert (wrong.verdict, "the lab file allows 1 " in wrong.message) == ("mismatch", True)
    split = result_on(device, dataclasses.replace(BUNDLE, delegation_problem="Left on the CPU"))
    assert (split.verdict, "Left on the CPU" in split.message) == ("does_not_fit", True)


def test_a_fault_of_the_rig_does_not_hide_it(lab, monkeypatch):
    def run(job):
        raise Failure(Verdict.INFRA_ERROR, "The cable is out")

    monkeypatch.setattr(device := emulator(lab("sram = 1")), "run", run)
    result = result_on(device)
    assert (result.verdict, "The cable is out" in result.message) == ("does_not_fit", True)


def test_a_program_beyond_the_device_is_not_run():
    result = result_on(Small())
    assert (result.verdict, result.device) == ("does_not_fit", "emulator")
    assert f"the device has {MEMORY['scratch'] - 1:,}" in result.message


@pytest.mark.parametrize(
    ("allowed", "limit", "mark"),
    [
        (True, "device", Mark.TOO_LARGE),
        (False, "device", Mark.FAILED),
        (True, "lab", Mark.FAILED),
        (True, "forged", Mark.FAILED),
    ],
)
def test_only_the_devices_own_sram_excuses_a_listed_case(lab, allowed, limit, mark):
    result = result_on(emulator(lab("sram = 1")) if limit == "lab" else Small())
    changes = {"evidence": "cases/a/0"}
    if limit == "forged":
        claim = {"available": 2 << 20, "parts": {"scratch": 3 << 20}}
        changes["memory_uses"] = (result.memory_uses[0].model_copy(update=claim),)
    files = {f"cases/a/0/{name}": data for name, data in bundle_files(BUNDLE).items()}
    files["cases/a/0/log.txt"] = b""
    listed = Listed(result.id, result.suite, result.case, None, None, False, None, allowed)
    sizes = {name: len(data) for name, data in files.items()}
    assessor = Assessor(MustPass(2, "", 0, {}, {result.id: listed}), sizes, files.get, ())
    found = assessor.assess(listed, result.model_copy(update=changes))
    assert (found.mark, found.flaws) == (mark, [])


def test_replay_and_inspect_show_the_budget_and_the_bundles_estimates(lab, tmp_path, capsys):
    estimates = Estimates({"cycles": 1200}, {"stem": 900, "": 300})
    save_bundle(dataclasses.replace(BUNDLE, estimates=estimates), folder := tmp_path / "bundle")
    options = ["--lab", str(lab('sram = "64 B"'))]
    assert main(["replay", str(folder), "--report", str(tmp_path / "run"), *options]) == 1
    replayed = json.loads((tmp_path / "run/results.jsonl").read_text())
    assert (replayed["verdict"], replayed["memory"]) == ("does_not_fit", MEMORY)
    assert replayed["estimated_layer_cycles"] == estimates.layer_cycles

    assert main(["inspect", str(folder / "program.pte"), *options]) == 0
    text = capsys.readouterr().out
    for words in (f"SRAM: {IN_SRAM:,} of 64 ", "cycles: 1,200", "stem: 900 (75.0%)", "allocator"):
        assert words in text

    other = (ROOT / "tests/programs/files/u55.pte").read_bytes()
    (folder / "program.pte").write_bytes(other)
    assert main(["inspect", str(folder / "program.pte")]) == 0
    assert "none, since a .pte holds none" in capsys.readouterr().out
