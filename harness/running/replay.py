"""Runs saved bundles on devices. Imports no torch."""

import os
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.core.errors import UsageError, choices
from harness.core.settings import Settings
from harness.interfaces.device import Device, DeviceKind
from harness.interfaces.registry import load_target, pick_devices
from harness.judging.bundle import Bundle
from harness.judging.bundle_files import MANIFEST, load_bundle
from harness.results.evidence import FAILURES_FOLDER, folder_name, is_worth_keeping, save_evidence
from harness.results.result import Result
from harness.running.engine import Outcome, run_bundle


@dataclass(frozen=True)
class Planned:
    """A saved bundle's folder, and the devices that will run it."""

    folder: Path
    devices: Sequence[Device]


def find_bundles(paths: Sequence[Path]) -> list[Path]:
    """Return the bundles at any depth within `paths`. Raises UsageError for a path with none."""
    found: dict[Path, Path] = {}
    for path in paths:
        within = list(_bundles_in(path.parent if path.name == MANIFEST else path))
        if not within:
            raise UsageError(
                f"{path} is no bundle and holds none. Name a folder that --save-bundles wrote"
            )
        for folder in within:
            found.setdefault(folder.resolve(), folder)
    return list(found.values())


def _bundles_in(path: Path) -> Iterator[Path]:
    for folder, children, files in os.walk(path):
        children.sort()
        if MANIFEST in files:
            children.clear()
            yield Path(folder)


def plan(folders: Sequence[Path], settings: Settings) -> tuple[list[Planned], list[str]]:
    """Check every bundle and device before any runs. Return the plan, and the targets left out."""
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
        fixed = any(
            device.kind in (DeviceKind.SIMULATED, DeviceKind.HARDWARE) for device in devices
        )
        if fixed and dict(target.settings) != dict(provenance.settings):
            raise UsageError(
                f"{folder} was compiled for {dict(provenance.settings)}, and the lab here has "
                f"{dict(target.settings)}. Give the same in --lab FILE, or ETCONFORM_CHIPSET"
            )
        if devices:
            planned.append(Planned(folder, devices))
    for name in settings.devices:
        if name not in known:
            raise UsageError(f"No bundle's target has the device '{name}'. {choices(name, known)}")
    return planned, [name for name, devices in chosen.items() if not devices]


def _require_ready(devices: Sequence[Device], target: str) -> None:
    for device in devices:
        if absent := device.missing() or device.self_test():
            raise UsageError(f"The device '{device.name}' is not ready for '{target}': {absent}")


def replay(planned: Planned, settings: Settings, report: Path | None) -> list[Result]:
    """Run a saved bundle, and return one result for each device. Failures are kept in `report`."""
    bundle = load_bundle(planned.folder)
    words = ["etconform", "replay", str(planned.folder)]
    words += [f"--device={device.name}" for device in planned.devices]
    if settings.lab:
        words.append(f"--lab={settings.lab}")
    repeat = shlex.join(words).encode(errors="backslashreplace").decode()
    outcomes = run_bundle(bundle, planned.devices, settings.deadline)
    return [_result(bundle, outcome, repeat, report) for outcome in outcomes]


def _result(bundle: Bundle, outcome: Outcome, repeat: str, report: Path | None) -> Result:
    earlier = [_result(bundle, attempt, repeat, report) for attempt in outcome.earlier]
    result = outcome.to_result(bundle.provenance, repeat=repeat, earlier_attempts=earlier)
    if report is None or not is_worth_keeping(result, outcome.evidence):
        return result
    folder = save_evidence(result, outcome.evidence, report / FAILURES_FOLDER / folder_name(result))
    return result.model_copy(update={"evidence": folder.relative_to(report).as_posix()})
