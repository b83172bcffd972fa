"""The lab file: boards, simulators and NPU settings, in TOML. docs/lab.md describes it."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import ByteSize, StrictBool, StrictInt, field_validator

from harness.core.errors import UsageError, choices
from harness.core.limits import LAB_FILE
from harness.core.stored import Record, read_toml, validated
from harness.interfaces.device import MemoryBudget
from harness.programs.placement import ARM_SECTIONS, placement_from
from harness.targets.boards.settings import BoardLab, BoardTable, ExynosTable, PoolTable, board_lab
from harness.targets.vela_config import MEMORY_MODE, SYSTEM_CONFIG, VelaConfig, read_vela_config

FORMAT = 2

# pydantic reads only as far as it understands, so it would take "1,024 KiB" for one byte.
_SIZE = re.compile(r"\s*\d{1,15}(\.\d+)?\s*([KMG]i?B|B)?\s*", re.IGNORECASE)

_SRAM_MODES = ("Shared_Sram", "Sram_Only")
_DEDICATED_MODES = tuple(f"Dedicated_Sram{size}" for size in ("", "_256KB", "_384KB", "_512KB"))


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
        (
            "Ethos_U65_High_End",
            "Ethos_U65_Mid_End",
            "Ethos_U65_Client_Server",
            "Ethos_U65_Embedded",
        ),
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
    config_ini: VelaConfig | None = None

    @property
    def accelerator(self) -> str:
        """Return Vela's name for the NPU, such as `ethos-u55-128`."""
        return f"ethos-{self.family}-{self.macs}"

    @property
    def settings(self) -> dict[str, str]:
        """Return what results record of it, which is also what the lowering cache is keyed by."""
        names = {"memory_mode": self.memory_mode, "system_config": self.system_config}
        own = {} if self.config_ini is None else {"config_ini": self.config_ini.digest}
        return {"npu": self.accelerator, **names, **own}

    @property
    def config_arguments(self) -> dict[str, str | list[str]]:
        """Return the arguments by which `EthosUCompileSpec` finds the config file, if any."""
        if (config := self.config_ini) is None:
            return {}
        chosen = (SYSTEM_CONFIG + self.system_config, MEMORY_MODE + self.memory_mode)
        if all(name in config.sections for own in chosen for name in config.lineage(own)):
            return {"config_ini": config.name}
        return {"config_ini": config.name, "extra_flags": ["--config=Arm/vela.ini"]}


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
    budget: MemoryBudget


class _NpuSettings(Record):
    macs: StrictInt | None = None
    memory_mode: str | None = None
    system_config: str | None = None
    config_ini: Path | None = None
    sram: ByteSize | None = None
    flash: ByteSize | None = None

    @field_validator("sram", "flash", mode="before")
    @classmethod
    def _require_size(cls, size: object) -> object:
        if not _SIZE.fullmatch(str(size)) or isinstance(size, float):
            raise ValueError(f'{size!r:.60} is no size. Write one like "256 KiB" or "1.5 MiB"')
        return size


class _LabFile(Record):
    format: Literal[1, 2] = 1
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
    labs = {}
    for family in families:
        given = npus.get(family, _NpuSettings())
        npu = _npu(family, given, folder)
        fvp = _fvp(npu, fvps.get(family, FvpSettings()), folder)
        labs[family] = EthosLab(npu, fvp, _budget(npu, given))
    return labs


def _npu(family: str, given: _NpuSettings, folder: Path) -> NpuConfig:
    key, known = f"npu.{family}", _FAMILIES[family]
    config = None
    if given.config_ini is not None:
        try:
            config = read_vela_config(_path(folder, given.config_ini))
        except UsageError as error:
            raise UsageError(f"{key}.config_ini: {error}") from None
    own_modes, own_configs = (
        config.names(kind) if config else [] for kind in (MEMORY_MODE, SYSTEM_CONFIG)
    )
    modes = (known.default_memory_mode, *known.memory_modes)
    configs = known.system_configs
    return NpuConfig(
        family,
        known.default_macs if given.macs is None else _macs(f"{key}.macs", given.macs, family),
        _section(f"{key}.memory_mode", given.memory_mode, own_modes, modes),
        _section(f"{key}.system_config", given.system_config or None, own_configs, configs),
        config,
    )


def _section(key: str, given: str | None, own: Sequence[str], arms: Sequence[str]) -> str:
    """Choose among the `own` names of the user's config file and Arm's, whose first is default."""
    if given is not None:
        return given if given in own else _known_name(key, given, [*dict.fromkeys([*own, *arms])])
    if not own or arms[0] in own:
        return arms[0]
    if len(own) > 1:
        raise UsageError(f"{key}: missing, and config_ini has several. Choose: {', '.join(own)}")
    return own[0]


def _budget(npu: NpuConfig, given: _NpuSettings) -> MemoryBudget:
    """Return the budget. Raises UsageError if the scratch area would have to lie in flash."""
    keys_of = ARM_SECTIONS.__getitem__ if npu.config_ini is None else npu.config_ini.keys_of
    placement = placement_from(
        keys_of(SYSTEM_CONFIG + npu.system_config), keys_of(MEMORY_MODE + npu.memory_mode)
    )
    # A lab file of format 1 may say this of a U85. It still opens, and Vela then refuses it.
    was_accepted = npu.family == "u85" and npu.config_ini is None
    if not (placement.scratch or placement.has_dram or was_accepted):
        raise UsageError(
            f"npu.{npu.family}: {npu.memory_mode} needs DRAM, and {npu.system_config} has none. "
            f"Set memory_mode to {' or '.join(_SRAM_MODES)}"
        )
    sram, flash = (None if size is None else int(size) for size in (given.sram, given.flash))
    settings = {"memory_mode": npu.memory_mode, "system_config": npu.system_config}
    return MemoryBudget(sram, flash, settings, placement)


def _path(folder: Path, given: Path) -> Path:
    return (folder / os.path.expanduser(given)).absolute()  # noqa: PTH111 - Path's raises for an unknown user


def _fvp(npu: NpuConfig, given: FvpSettings, folder: Path) -> FvpSettings:
    family = npu.family
    key = f"fvp.{family}"
    changes: dict[str, object] = {
        name: _path(folder, path)
        for name, path in (("binary", given.binary), ("firmware", given.firmware))
        if path is not None
    }
    if given.firmware_macs is not None:
        _macs(f"{key}.firmware_macs", given.firmware_macs, family)
    if (mode := given.firmware_memory_mode) is not None:
        name = "firmware_memory_mode"
        modes = dict.fromkeys([*_FAMILIES[family].memory_modes, npu.memory_mode])
        changes[name] = _known_name(f"{key}.{name}", mode, list(modes))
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
