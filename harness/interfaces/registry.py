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
    """Return the names of the installed targets, sorted."""
    return sorted(_entry_points())


def load_target(name: str, lab: Path | None) -> Target:
    """Build the target `name`, with the settings of the lab file `lab` if there is one.

    Raises:
        UsageError: The target is unknown, the lab file is wrong, or ExecuTorch is unsupported.
    """
    require_supported_executorch(may_be_absent=True)
    if name not in _entry_points():
        raise UsageError(f"There is no target '{name}'. {choices(str(name), _entry_points())}")
    target: Target = _entry_points()[name].load()(lab)
    return target


def pick_devices(target: Target, names: Collection[str]) -> list[Device]:
    """Return the target's devices that are among `names`, or its first ready one if there are none.

    If none is ready, the last is returned, so that its remedy gets reported.
    """
    if names:
        return [device for device in target.devices if device.name in names]
    devices = [device for device in target.devices if not device.on_request] or target.devices
    ready = (device for device in devices if device.missing() is None)
    return [next(ready, devices[-1])]
