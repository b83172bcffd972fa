"""The lab file: boards, simulators and NPU settings, in TOML. docs/lab.md describes it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import StrictBool, StrictInt, field_validator

from harness.core.errors import UsageError, choices
from harness.core.limits import LAB_FILE
from harness.core.stored import Record, read_toml, validated
from harness.targets.boards.settings import BoardLab, BoardTable, ExynosTable, PoolTable, board_lab

FORMAT = 1

_SRAM_MODES = ("Shared_Sram", "Sram_Only")
_DEDICATED_MODES = tuple(f"Dedicated_Sram{size}" for size in ("", "_256KB", "_384KB", "_512KB"))
# Its other memory is flash, which cannot hold the scratch area.
_U65_WITHOUT_DRAM = "Ethos_U65_Embedded"


@dataclass(frozen=True)
class _NpuChoices:
    """What an `[npu.FAMILY]` table may say. The first system config is the default."""

    mac_counts: tuple[int, ...]
    memory_modes: tuple[str, ...]
    system_configs: tuple[str, ...]
    default_macs: int = 128
    default_memory_mode: str = "Shared_Sram"


_FAMILIES = {
    "u55": _NpuChoices(
        (32, 64, 128, 256), _SRAM_MODES, ("Ethos_U55_High_End_Embedded", "Ethos_U55_Deep_Embedded")
    ),
    "u65": _NpuChoices(
        (256, 512),
        _SRAM_MODES + _DEDICATED_MODES,
        ("Ethos_U65_High_End", "Ethos_U65_Mid_End", "Ethos_U65_Client_Server", _U65_WITHOUT_DRAM),
        default_macs=256,
        default_memory_mode="Dedicated_Sram_384KB",
    ),
    "u85": _NpuChoices(
        (128, 256, 512, 1024, 2048),
        _SRAM_MODES + _DEDICATED_MODES,
        (
            "Ethos_U85_SYS_DRAM_Mid",
            "Ethos_U85_SYS_DRAM_Low",
            "Ethos_U85_SYS_DRAM_High",
            "Ethos_U85_SYS_Flash_Low",
            "Ethos_U85_SYS_Flash_High",
        ),
    ),
}


@dataclass(frozen=True)
class NpuConfig:
    """The NPU and the memory system that Vela compiles for."""

    family: str
    macs: int
    memory_mode: str
    system_config: str

    @property
    def accelerator(self) -> str:
        """Return Vela's name for the NPU, such as `ethos-u55-128`."""
        return f"ethos-{self.family}-{self.macs}"


class FvpSettings(Record):
    """An `[fvp.FAMILY]` table: the simulator, and the firmware that it runs."""

    binary: Path | None = None
    firmware: Path | None = None
    # What the firmware was built for. Where it is not said, it is taken to match the NPU.
    firmware_macs: StrictInt | None = None
    firmware_memory_mode: str | None = None
    fast: StrictBool = True


@dataclass(frozen=True)
class EthosLab:
    """All that the lab file says about one NPU family."""

    npu: NpuConfig
    fvp: FvpSettings


class _NpuSettings(Record):
    macs: StrictInt | None = None
    memory_mode: str | None = None
    system_config: str | None = None


class _LabFile(Record):
    format: Literal[1] = 1
    npu: dict[str, _NpuSettings] = {}
    fvp: dict[str, FvpSettings] = {}
    board: dict[str, BoardTable] = {}
    exynos: ExynosTable = ExynosTable()
    pool: PoolTable = PoolTable()

    @field_validator("board", mode="before")
    @classmethod
    def _require_named_tables(cls, tables: object) -> object:
        if not isinstance(tables, dict) or not all(isinstance(t, dict) for t in tables.values()):
            raise ValueError("give each board a table with a name, such as [board.phone]")
        return tables


def read_lab(path: Path | None) -> dict[str, EthosLab]:
    """Return each NPU family's settings from the lab file at `path`, or the defaults for None.

    Raises UsageError for a mistake anywhere in the file.
    """
    return _read(path)[0]


def read_boards(path: Path | None) -> BoardLab:
    """Return the boards' settings from the lab file at `path`. It checks as `read_lab` does."""
    return _read(path)[1]


def _read(path: Path | None) -> tuple[dict[str, EthosLab], BoardLab]:
    file = (
        _LabFile() if path is None else validated(_LabFile, read_toml(path, LAB_FILE), path, FORMAT)
    )
    folder = Path() if path is None else path.parent
    try:
        return _ethos_labs(file, folder), board_lab(file.board, file.exynos, file.pool, folder)
    except UsageError as error:
        raise UsageError(str(error) if path is None else f"{path}: {error}") from None


def _ethos_labs(file: _LabFile, folder: Path) -> dict[str, EthosLab]:
    families = list(_FAMILIES)
    npus = {_known_name(f"npu.{key}", key, families): table for key, table in file.npu.items()}
    fvps = {_known_name(f"fvp.{key}", key, families): table for key, table in file.fvp.items()}
    if len(npus) < len(file.npu) or len(fvps) < len(file.fvp):
        raise UsageError("a table is there twice, in different letter case. Remove one")
    return {
        family: EthosLab(
            _npu(family, npus.get(family, _NpuSettings())),
            _fvp(family, fvps.get(family, FvpSettings()), folder),
        )
        for family in families
    }


def _npu(family: str, given: _NpuSettings) -> NpuConfig:
    key, known = f"npu.{family}", _FAMILIES[family]
    configs = known.system_configs
    mode = known.default_memory_mode if given.memory_mode is None else given.memory_mode
    npu = NpuConfig(
        family,
        known.default_macs if given.macs is None else _macs(f"{key}.macs", given.macs, family),
        _known_name(f"{key}.memory_mode", mode, known.memory_modes),
        _known_name(f"{key}.system_config", given.system_config or configs[0], configs),
    )
    if npu.system_config == _U65_WITHOUT_DRAM and npu.memory_mode in _DEDICATED_MODES:
        raise UsageError(
            f"{key}: {npu.memory_mode} needs DRAM, and {npu.system_config} has none. "
            f"Set memory_mode to {' or '.join(_SRAM_MODES)}"
        )
    return npu


def _fvp(family: str, given: FvpSettings, folder: Path) -> FvpSettings:
    key = f"fvp.{family}"
    changes: dict[str, object] = {
        name: (folder / os.path.expanduser(path)).absolute()  # noqa: PTH111 - Path's raises for an unknown user
        for name, path in (("binary", given.binary), ("firmware", given.firmware))
        if path is not None
    }
    if given.firmware_macs is not None:
        _macs(f"{key}.firmware_macs", given.firmware_macs, family)
    if (mode := given.firmware_memory_mode) is not None:
        name = "firmware_memory_mode"
        changes[name] = _known_name(f"{key}.{name}", mode, _FAMILIES[family].memory_modes)
    return given.model_copy(update=changes)


def _macs(key: str, macs: int, family: str) -> int:
    counts = _FAMILIES[family].mac_counts
    if macs not in counts:
        known = ", ".join(map(str, counts))
        raise UsageError(f"{key}: no {family.upper()} has {macs} MACs. Choose from: {known}")
    return macs


def _known_name(key: str, given: str, known: Sequence[str]) -> str:
    """Return the name in `known` that `given` is, in any letter case."""
    for name in known:
        if name.lower() == given.strip().lower():
            return name
    raise UsageError(f"{key}: '{given}' is unknown. {choices(given, known)}")
