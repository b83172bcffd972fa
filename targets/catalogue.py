"""The built-in targets. pyproject.toml registers each under `etconform.targets`."""

import functools
import importlib
import importlib.util
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness.core.errors import UsageError
from harness.interfaces.backend import Backend
from harness.interfaces.device import Device
from harness.interfaces.target import Target
from harness.targets import capabilities, samsung_sdk
from harness.targets.devices.board import Board
from harness.targets.devices.emulator import Emulator
from harness.targets.devices.fvp import Fvp
from harness.targets.devices.host import Host
from harness.targets.devices.portable_host import PortableHost
from harness.targets.devices.qemu import Qemu
from harness.targets.devices.tosa_reference import TosaReference
from harness.targets.lab import NpuConfig, read_boards, read_lab

_ARM_TOOLS = (
    *("ethosu", "ethosu.vela", "serializer"),
    *("tosa", "tosa_serializer", "tosa_reference_model"),
)


def _backend(module: str, name: str, **arguments: Any) -> Callable[[], Backend]:
    """Return a loader that puts off the import, and torch's, until something is lowered."""

    def load() -> Backend:
        backend: Backend = getattr(importlib.import_module(module), name)(**arguments)
        return backend

    return load


def _arm_tools_missing(*modules: str) -> str | None:
    absent = [module for module in modules if importlib.util.find_spec(module) is None]
    return (
        f"{absent[0]} is not installed; run `pip install 'executorch[ethos-u]'`" if absent else None
    )


def _cpu_devices(lab: Path | None) -> list[Device]:
    return [Host(), Board(read_boards(lab))]


def cpu(lab: Path | None) -> Target:
    """Return the target that delegates nothing, with the boards of the lab file at `lab`."""
    return Target(
        "cpu",
        _backend("harness.interfaces.backend", "Backend"),
        [*_cpu_devices(lab), Qemu()],
        lacks=capabilities.CPU,
        lowered_by=(),
    )


def portable(lab: Path | None) -> Target:
    """Return the target that runs the programs of `cpu` on ExecuTorch's portable kernels."""
    return Target(
        "portable",
        _backend("harness.interfaces.backend", "Backend"),
        [PortableHost(), Qemu()],
        lacks=capabilities.PORTABLE,
        is_variant=True,
        lowered_by=(),
        lowered_as="cpu",
    )


def _xnnpack(name: str, lacks: capabilities.Lacks, lab: Path | None, **precision: bool) -> Target:
    return Target(
        name,
        _backend("harness.targets.backends.xnnpack", "Xnnpack", **precision),
        _cpu_devices(lab),
        lacks=lacks,
        lowered_by=(),
        quantized_only_fused=("batch_norm", "relu"),
    )


def _tosa(name: str, lab: Path | None, *, integer: bool) -> Target:
    return Target(
        name,
        _backend("harness.targets.backends.arm", "Tosa", integer=integer),
        [TosaReference()],
        lacks=capabilities.TOSA_INT if integer else capabilities.TOSA_FP,
        missing=functools.partial(_arm_tools_missing, "tosa_serializer"),
        lowered_by=_ARM_TOOLS,
        run_by=("tosa_reference_model",),
    )


def _ethos_u(
    name: str,
    family: str,
    lacks: capabilities.Lacks,
    lab: Path | None,
    *,
    wide: bool = False,
    npu: NpuConfig | None = None,
) -> Target:
    configured = read_lab(lab)[family]
    npu = npu or configured.npu
    devices = [Fvp(npu, configured.fvp), Emulator(), *([Qemu()] if family == "u55" else [])]
    for device in devices:
        device.budget = configured.budget
    return Target(
        name,
        _backend("harness.targets.backends.arm", "EthosU", npu=npu, wide_activations=wide),
        devices,
        npu.settings,
        lacks=lacks,
        is_variant=wide,
        missing=functools.partial(_arm_tools_missing, "tosa_serializer", "ethosu"),
        lowered_by=_ARM_TOOLS,
        run_by=("tosa_reference_model",),
    )


def _exynos(name: str, lab: Path | None, *, quantized: bool) -> Target:
    boards = read_boards(lab)
    return Target(
        name,
        _backend(
            "harness.targets.backends.samsung",
            "Exynos",
            chipset=boards.chipset,
            quantized=quantized,
        ),
        [Board(boards, exynos=True)],
        {"chipset": boards.chipset},
        lacks=capabilities.EXYNOS_INT8 if quantized else capabilities.EXYNOS,
        missing=samsung_sdk.missing_passes,
        missing_compiler=samsung_sdk.missing_compiler,
        # The lowering cache cannot see the files of Samsung's compiler.
        lowered_by=() if samsung_sdk.missing_compiler() else None,
        quantized_only_fused=("batch_norm",),
    )


xnnpack = functools.partial(_xnnpack, "xnnpack", capabilities.XNNPACK)
xnnpack_int8 = functools.partial(
    _xnnpack, "xnnpack_int8", capabilities.XNNPACK_INT8, quantized=True
)
xnnpack_dynamic = functools.partial(
    _xnnpack, "xnnpack_dynamic", capabilities.XNNPACK_DYNAMIC, quantized=True, dynamic=True
)
tosa_fp = functools.partial(_tosa, "tosa_fp", integer=False)
tosa_int = functools.partial(_tosa, "tosa_int", integer=True)
u55 = functools.partial(_ethos_u, "u55", "u55", capabilities.U55)
u65 = functools.partial(_ethos_u, "u65", "u65", capabilities.U65)
u85 = functools.partial(_ethos_u, "u85", "u85", capabilities.U85)
u55_a16w8 = functools.partial(_ethos_u, "u55_a16w8", "u55", capabilities.U55_A16W8, wide=True)
u85_a16w8 = functools.partial(_ethos_u, "u85_a16w8", "u85", capabilities.U85, wide=True)
exynos_fp16 = functools.partial(_exynos, "exynos_fp16", quantized=False)
exynos_int8 = functools.partial(_exynos, "exynos_int8", quantized=True)


def ethos_u_for(npu: NpuConfig, lab: Path | None, *, wide: bool) -> Target:
    """Return the target for `npu`, in place of the lab's NPU of that family.

    Args:
        npu: What a program has been compiled for.
        lab: The lab file, for the simulators and the budget.
        wide: Whether activations have 16 bits.

    Raises:
        UsageError: No target has that family.
    """
    families = {"u55": (u55, u55_a16w8), "u65": (u65, u65), "u85": (u85, u85_a16w8)}
    if npu.family not in families:
        raise UsageError(f"etconform has no target for {npu.accelerator}")
    return families[npu.family][wide](lab, npu=npu)
