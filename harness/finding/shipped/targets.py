"""Chooses the target and the device for a program, from what it was compiled for."""

from collections.abc import Sequence
from dataclasses import dataclass

from harness.core.errors import UsageError, choices
from harness.core.settings import Settings
from harness.interfaces.backend import joined_settings
from harness.interfaces.device import Device, DeviceKind
from harness.interfaces.registry import load_target, pick_devices, target_names
from harness.interfaces.target import Target
from harness.programs.delegates import BACKEND_IDS, ETHOS_U, EXYNOS, TOSA, XNNPACK
from harness.programs.files import ProgramFile
from harness.programs.program import Arithmetic, Delegate


@dataclass(frozen=True)
class Placement:
    """Where a program runs.

    Attributes:
        target: Its target.
        device: One of the target's devices.
        settings: The target's settings, with the program's own in their place.
        delegation_problem: Set if the target delegates and the program does not.
    """

    target: Target
    device: Device
    settings: dict[str, str | int]
    delegation_problem: str | None = None


def place(file: ProgramFile, name: str | None, settings: Settings) -> Placement:
    """Place a program on the target `name`, or else on the one that it was compiled for.

    Raises:
        UsageError: No target runs it, the named one does not, or the device is not ready for it.
    """
    calls = list(file.program.delegate_calls())
    target = load_target(name or _own_target(file, calls), settings.lab)
    family, problem = target.name.partition("_")[0], None
    # Which back ends another package's target runs is for its devices to say.
    if name is not None and family in BACKEND_IDS:
        if not calls:
            problem = "Nothing was delegated" if BACKEND_IDS[family] else None
        elif (own := _own_target(file, calls)).partition("_")[0] != family or (
            own != name and family in ("tosa", "xnnpack")
        ):
            raise UsageError(
                f"{file.path} was compiled for the target '{own}', not for '{name}'. "
                "Leave out --target"
            )
    tables = [call.settings for call in calls if call.settings]
    complete = [dict.fromkeys(set().union(*tables), "none") | dict(table) for table in tables]
    compiled: dict[str, str | int] = {**target.settings, **joined_settings(complete)}
    return Placement(target, _device(file, target, compiled, settings), compiled, problem)


def _own_target(file: ProgramFile, calls: Sequence[Delegate]) -> str:
    backends = {call.backend for call in calls}
    if unknown := sorted(backends - {*BACKEND_IDS.values()}):
        raise UsageError(
            f"{file.path} calls the back end {unknown[0]}, which no built-in target runs. "
            "Install a package that adds a target for it, and name that with --target"
        )
    # The C++ runner has XNNPACK beside each of the others.
    main = backends - {XNNPACK} or backends
    if len(main) > 1:
        raise UsageError(
            f"{file.path} calls {' and '.join(sorted(main))}, which no one device runs. "
            "Export it for one of them"
        )
    own = [call for call in calls if call.backend in main]
    arithmetic = {kind for call in own for kind in call.arithmetic}
    if main == {ETHOS_U}:
        name = _ethos_u_family(file, own)
        wide = f"{name}_a16w8"
        return wide if Arithmetic.INT16 in arithmetic and wide in target_names() else name
    if main == {TOSA}:
        return "tosa_int" if arithmetic else "tosa_fp"
    if main == {EXYNOS}:
        return "exynos_int8" if file.program.is_quantized else "exynos_fp16"
    if Arithmetic.INT8 in arithmetic:
        return "xnnpack_int8"
    if Arithmetic.DYNAMIC in arithmetic:
        return "xnnpack_dynamic"
    return "xnnpack" if main else "cpu"


def _ethos_u_family(file: ProgramFile, calls: Sequence[Delegate]) -> str:
    npus = sorted({call.settings.get("npu", "an unknown NPU") for call in calls})
    family = npus[0].removeprefix("ethos-").partition("-")[0]
    if len(npus) > 1 or BACKEND_IDS.get(family) != ETHOS_U:
        raise UsageError(
            f"{file.path} was compiled for {' and '.join(npus)}, which no device runs. "
            "Export it for one Ethos-U55, U65 or U85"
        )
    return family


def _device(
    file: ProgramFile, target: Target, compiled: dict[str, str | int], settings: Settings
) -> Device:
    if not (devices := pick_devices(target, settings.devices)):
        asked, own = settings.devices[0], [device.name for device in target.devices]
        raise UsageError(f"'{target.name}' has no device '{asked}'. {choices(asked, own)}")
    device = devices[0]
    if compiled != dict(target.settings) and _is_built_for_the_lab(device):
        others = (x for x in target.devices if not (x.on_request or _is_built_for_the_lab(x)))
        if settings.devices or (other := next(others, None)) is None:
            raise UsageError(
                f"{file.path} was compiled for {_listed(compiled)}, and the device "
                f"'{device.name}' is set up for {_listed(dict(target.settings))}. "
                "Give the program's settings in --lab FILE, or in ETCONFORM_CHIPSET"
            )
        device = other
    if absent := device.missing():
        raise UsageError(f"The device '{device.name}' is not ready for '{target.name}': {absent}")
    return device


def _is_built_for_the_lab(device: Device) -> bool:
    """An emulator takes the NPU from the program. An FVP, its shim and a board have their own."""
    return device.name == "fvp" or device.kind in (DeviceKind.SIMULATED, DeviceKind.HARDWARE)


def _listed(settings: dict[str, str | int]) -> str:
    return ", ".join(map(str, settings.values()))
