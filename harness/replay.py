"""Runs saved bundles on devices. Imports no torch."""

import os
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.bundle import Bundle
from harness.bundle_files import MANIFEST, load_bundle
from harness.errors import UsageError, choices
from harness.evidence import FAILURES_FOLDER, folder_name, is_worth_keeping, save_evidence
from harness.execution import Outcome, run_and_judge
from harness.raised import gravest
from harness.registry import load_target, pick_devices
from harness.result import Result
from harness.settings import Settings
from harness.target import Device, DeviceKind
from harness.verdicts import Verdict

_RETRIES = 2


@dataclass(frozen=True)
class Planned:
    folder: Path
    devices: Sequence[Device]


def find_bundles(paths: Sequence[Path]) -> list[Path]:
    """A path is a bundle, or a folder with bundles at any depth."""
    found: dict[Path, Path] = {}
    for path in paths:
        within = list(_bundles_in(path.parent if path.name == MANIFEST else path))
        if not within:
            raise UsageError(
                f"{path} is no bundle and holds none. Name a folder that --save-bundles wrote"
            )
        for each in within:
            found.setdefault(each.resolve(), each)
    return list(found.values())


def _bundles_in(path: Path) -> Iterator[Path]:
    for folder, children, files in os.walk(path):
        children.sort()
        if MANIFEST in files:
            children.clear()
            yield Path(folder)


def plan(folders: Sequence[Path], settings: Settings) -> tuple[list[Planned], list[str]]:
    """Checks every bundle and device before any runs. Also returns the targets left out."""
    planned, known = [], set[str]()
    chosen: dict[str, list[Device]] = {}
    for folder in folders:
        provenance = load_bundle(folder).provenance
        try:
            target = load_target(provenance.target, settings.lab)
        except UsageError as error:
            raise UsageError(f"{folder}: {error}") from None
        if target.name not in chosen:
            known |= {device.name for device in target.devices}
            chosen[target.name] = pick_devices(target, settings.devices)
            _require_ready(chosen[target.name], target.name)
        devices = chosen[target.name]
        # The emulator takes the NPU's size from the program, and a real one has its own.
        fixed = any(each.kind in (DeviceKind.SIMULATED, DeviceKind.HARDWARE) for each in devices)
        if fixed and dict(target.settings) != dict(provenance.settings):
            raise UsageError(
                f"{folder} was compiled for {dict(provenance.settings)}, and the lab here has "
                f"{dict(target.settings)}. Give the same in --lab FILE, or ETCONFORM_CHIPSET"
            )
        planned += [Planned(folder, devices)] * bool(devices)
    for name in settings.devices:
        if name not in known:
            raise UsageError(f"No bundle's target has the device '{name}'. {choices(name, known)}")
    return planned, [name for name, devices in chosen.items() if not devices]


def _require_ready(devices: Sequence[Device], target: str) -> None:
    for device in devices:
        if absent := device.missing() or device.self_test():
            raise UsageError(f"The device '{device.name}' is not ready for '{target}': {absent}")


def replay(planned: Planned, settings: Settings, report: Path | None) -> list[Result]:
    """One result for each device. As under pytest, only an infra_error is tried again."""
    bundle = load_bundle(planned.folder)
    words = ["etconform", "replay", str(planned.folder)]
    words += [f"--device={device.name}" for device in planned.devices]
    words += [f"--lab={settings.lab}"] * bool(settings.lab)
    rounds: list[list[Result]] = []
    for _ in range(1 + _RETRIES):
        outcomes = run_and_judge(bundle, planned.devices, settings.deadline)
        rounds.append([_result(bundle, each, shlex.join(words), report) for each in outcomes])
        if gravest(rounds[-1]).verdict is not Verdict.INFRA_ERROR:
            break
    return [
        last.model_copy(update={"earlier_attempts": tuple(earlier)})
        for *earlier, last in zip(*rounds, strict=True)
    ]


def _result(bundle: Bundle, outcome: Outcome, repeat: str, report: Path | None) -> Result:
    result = Result(
        **vars(bundle.provenance),
        verdict=outcome.verdict,
        stage=outcome.stage,
        message=outcome.message,
        program_sha256=bundle.program_sha256,
        program_bytes=len(bundle.program),
        rules=tuple(rule.name for rule in bundle.rules),
        timings={stage: round(seconds, 4) for stage, seconds in outcome.timings.items()},
        repeat=repeat.encode(errors="backslashreplace").decode(),
        **outcome.details,
    )
    if report is None or not is_worth_keeping(result, outcome.evidence):
        return result
    folder = save_evidence(result, outcome.evidence, report / FAILURES_FOLDER / folder_name(result))
    return result.model_copy(update={"evidence": folder.relative_to(report).as_posix()})
