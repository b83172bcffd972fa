"""Finds targets through the entry point group `etconform.targets`, and picks their devices.

An entry point is a function from the lab file's path, or None, to a Target.
"""

import functools
from collections.abc import Collection
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

from harness.core.errors import UsageError, choices
from harness.core.supported import require_supported_executorch
from harness.interfaces.device import Device
from harness.interfaces.target import Target


@functools.cache
def _entry_points() -> dict[str, EntryPoint]:
    return {point.name: point for point in entry_points(group="etconform.targets")}


def target_names() -> list[str]:
    return sorted(_entry_points())


def load_target(name: str, lab: Path | None) -> Target:
    require_supported_executorch(may_be_absent=True)
    if name not in _entry_points():
        raise UsageError(f"There is no target '{name}'. {choices(str(name), _entry_points())}")
    target: Target = _entry_points()[name].load()(lab)
    return target


def pick_devices(target: Target, names: Collection[str]) -> list[Device]:
    """Those of the named devices that the target has; with no names, its first ready one.

    If none is ready, the last is returned, so that its remedy gets reported.
    """
    if names:
        return [device for device in target.devices if device.name in names]
    devices = [device for device in target.devices if not device.on_request] or target.devices
    ready = (device for device in devices if device.missing() is None)
    return [next(ready, devices[-1])]
