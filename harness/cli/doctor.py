"""`etconform doctor`."""

import argparse
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from harness.cli import EXIT_FINDING, EXIT_GOOD
from harness.core.errors import UsageError, choices

if TYPE_CHECKING:
    from harness.interfaces.device import Device, Unit
    from harness.interfaces.target import Target


def command(parser: argparse.ArgumentParser, argv: list[str]) -> int:
    """Say which targets and devices are ready, and how to get the rest

    A simulator is ready once a small program has run on it. Exits 1 if a board or a simulator needs
    mending, or a target cannot run on any device. A target whose vendor's compiler is absent counts
    only if --target names it.
    """
    from harness.core.cache import cache_folder
    from harness.core.settings import Settings
    from harness.core.toolchain import describe_toolchain
    from harness.interfaces.registry import load_target, target_names

    parser.add_argument("--lab", metavar="FILE", type=Path, help="boards, simulators, NPU settings")
    parser.add_argument("--target", metavar="NAME", action="append", help="default: all")
    parser.add_argument("--device", metavar="NAME", action="append", help="default: all")
    options = parser.parse_args(argv)
    lab, named = options.lab or Settings().lab, options.device or ()
    targets = [load_target(name, lab) for name in options.target or target_names()]
    known = {device.name for target in targets for device in target.devices}
    for name in named:
        if name not in known:
            raise UsageError(f"There is no device '{name}' for these. {choices(name, known)}")
    print(f"{describe_toolchain()}\nCache: {cache_folder()}")
    doctor = _Doctor(named, targets_are_named=bool(options.target))
    good = [doctor.examine(target) for target in targets]
    return EXIT_GOOD if all(good) else EXIT_FINDING


class _Doctor:
    def __init__(self, devices: Sequence[str], *, targets_are_named: bool) -> None:
        self._devices = devices
        self._targets_are_named = targets_are_named
        # The first target under which each list of units was shown.
        self._shown: dict[tuple[Unit, ...], str] = {}
        self._faulty = False

    def examine(self, target: "Target") -> bool:
        devices = [d for d in target.devices if not self._devices or d.name in self._devices]
        if not devices:
            return True
        settings = ", ".join(map(str, target.settings.values()))
        print(f"\n{target.name}" + (f" ({settings})" if settings else ""))
        absent = target.missing() or target.missing_compiler()
        if absent:
            _line("compiler", "missing", absent)
        counts = self._targets_are_named or target.missing_compiler() is None
        ready = [self._is_ready(target, device, can_lower=not absent) for device in devices]
        return not self._faulty and (not counts or (not absent and any(ready)))

    def _is_ready(self, target: "Target", device: "Device", *, can_lower: bool) -> bool:
        wanted = bool(self._devices) or (can_lower and not device.on_request)
        problem = device.missing()
        units = None if problem else device.survey(wanted=wanted)
        if units is None:
            # A run picks a device whose parts are all there, even if it does not work.
            counts = bool(self._devices) or not device.on_request
            if problem is None and (problem := device.self_test()):
                self._faulty |= counts
            _line(device.name, "missing" if problem else "ready", problem or device.describe())
            return counts and problem is None
        usable = any(unit.usable for unit in units)
        self._faulty |= any(unit.faulty for unit in units)
        first = self._shown.setdefault(tuple(units), target.name)
        if first != target.name:
            _line(device.name, "", f"as for {first}")
        else:
            for unit in units:
                _line(device.name, unit.state, f"{unit.name}: {unit.text}")
        return usable


def _line(name: str, state: str, text: str) -> None:
    head = f"  {name:<15} {state:<12} "
    wrapped = textwrap.fill(
        text,
        100,
        initial_indent=head,
        subsequent_indent=" " * len(head),
        break_long_words=False,
        break_on_hyphens=False,
    )
    print(wrapped)
