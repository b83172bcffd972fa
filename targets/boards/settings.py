"""The lab file's tables for boards. docs/boards.md describes them."""

import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, StrictInt

from harness.core.errors import UsageError, choices
from harness.core.stored import Record
from harness.targets.boards.chipsets import CHIPSETS, chipset_in

# For each transport, the keys that are its alone. The first says where the board is.
_OWN_KEYS = {"adb": ("serial",), "ssh": ("host", "port", "ssh_config"), "devicefarm": ()}
_ANDROID_FOLDER = "/data/local/tmp/etconform"
_LINUX_FOLDER = ".cache/etconform-board"
# The time that shlex takes grows with the square of a word's length.
_MAX_COMMAND_LENGTH = 16_384


def _as_text(value: Any) -> Any:
    """Turn a number into text, since a serial or a chipset may be typed without quotes."""
    if isinstance(value, bool) or not isinstance(value, int | str):
        return value
    text = str(value).strip()
    if not text or not text.isprintable():
        raise ValueError("give one line of text, or remove the key")
    return text


def _as_words(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if len(value) > _MAX_COMMAND_LENGTH:
        raise ValueError(f"over the limit of {_MAX_COMMAND_LENGTH:,} characters; name a script")
    # A shell would not split at a no-break space, which pasted text often has.
    if space := re.search(r"[^\S \t\r\n]", value):
        raise ValueError(f"U+{ord(space[0]):04X} is not a plain space; type it again")
    return shlex.split(value)


_Text = Annotated[str, BeforeValidator(_as_text)]
_Seconds = Annotated[float, Field(gt=0, le=1e6, strict=True)]


class BoardTable(Record):
    """A `[board.NAME]` table, as the user wrote it."""

    transport: _Text | None = None
    serial: _Text | None = None
    host: _Text | None = None
    port: Annotated[StrictInt, Field(ge=1, le=65535)] | None = None
    ssh_config: _Text | None = None
    chipset: _Text | None = None
    runner: _Text | None = None
    launcher: Annotated[tuple[str, ...], BeforeValidator(_as_words)] = ()
    folder: _Text | None = None
    labgrid_place: _Text | None = None


class ExynosTable(Record):
    """The `[exynos]` table, as the user wrote it."""

    chipset: _Text | None = None


class PoolTable(Record):
    """The `[pool]` table: how long to wait for boards, and when to quarantine one."""

    max_failures: Annotated[StrictInt, Field(ge=1)] = 3
    rest: _Seconds = 600.0
    patience: _Seconds = 120.0
    wait: _Seconds = 3600.0
    labgrid_coordinator: _Text | None = None


@dataclass(frozen=True)
class BoardSettings:
    """One board's settings, checked and with the defaults filled in."""

    name: str
    transport: str
    # The serial or the host.
    address: str = ""
    port: int | None = None
    ssh_config: Path | None = None
    chipset: str | None = None
    runner: Path | None = None
    launcher: tuple[str, ...] = ()
    folder: str = _ANDROID_FOLDER
    labgrid_place: str | None = None


@dataclass(frozen=True)
class BoardLab:
    """All that the lab file says about boards."""

    # Empty where the boards are to be found through adb.
    boards: tuple[BoardSettings, ...]
    # What the Exynos targets compile for.
    chipset: str
    pool: PoolTable


def board_lab(
    tables: Mapping[str, BoardTable], exynos: ExynosTable, pool: PoolTable, folder: Path
) -> BoardLab:
    """Check the tables of a lab file in `folder`, and return their settings. Raises UsageError."""
    boards = tuple(_board(name, table, folder) for name, table in tables.items())
    first_at: dict[object, str] = {}
    for board in boards:
        first = first_at.setdefault((board.transport, board.address, board.port), board.name)
        if first != board.name and board.ssh_config is None:
            raise UsageError(f"board.{board.name}: this is board.{first} again. Remove one")
    chipset = (
        _chipset("exynos.chipset", exynos.chipset)
        or _chipset("ETCONFORM_CHIPSET", os.environ.get("ETCONFORM_CHIPSET") or None)
        or next((board.chipset for board in boards if board.chipset), CHIPSETS[0])
    )
    return BoardLab(boards, chipset, pool)


def _board(name: str, table: BoardTable, folder: Path) -> BoardSettings:
    key = f"board.{name}"
    transport = _transport(key, table)
    address = table.serial or table.host or ""
    if transport != "devicefarm" and not re.fullmatch(r"[^\s-]\S*", address):
        where = _OWN_KEYS[transport][0]
        wanted = "HOST or USER@HOST" if transport == "ssh" else "one that `adb devices` lists"
        cause = f"'{address}' is no {where}" if address else "missing"
        raise UsageError(f"{key}.{where}: {cause}. Give {wanted}")
    if transport == "ssh" and re.fullmatch(r"[^:]+:\d+", address):
        raise UsageError(f"{key}.host: '{address}' holds a port. Move that to {key}.port")

    def local(path: str | None) -> Path | None:
        return None if path is None else (folder / os.path.expanduser(path)).absolute()  # noqa: PTH111 - Path's raises for an unknown user

    return BoardSettings(
        name,
        transport,
        address,
        table.port,
        local(table.ssh_config),
        _chipset(f"{key}.chipset", table.chipset),
        local(table.runner),
        table.launcher,
        _remote_folder(f"{key}.folder", table.folder, transport),
        table.labgrid_place,
    )


def _transport(key: str, table: BoardTable) -> str:
    given = table.transport or ("ssh" if table.host else "adb" if table.serial else None)
    if given is None:
        raise UsageError(
            f"{key}: nothing says where it is. Add `serial` for adb, `host` for ssh, "
            'or `transport = "devicefarm"`'
        )
    transport = given.lower().removesuffix("-cli")
    if transport not in _OWN_KEYS:
        raise UsageError(f"{key}.transport: '{given}' is unknown. {choices(given, _OWN_KEYS)}")
    for other, names in _OWN_KEYS.items():
        for name in names:
            if other != transport and getattr(table, name) is not None:
                raise UsageError(f"{key}.{name}: this is for {other}, not {transport}. Remove it")
    return transport


def _chipset(key: str, given: str | None) -> str | None:
    if given is None:
        return None
    chipset = chipset_in(given) if re.fullmatch(r"[A-Za-z5 _-]*\d{4}", given.strip()) else None
    if chipset not in CHIPSETS:
        raise UsageError(f"{key}: '{given}' is unknown. Choose from: {', '.join(CHIPSETS)}")
    return chipset


def _remote_folder(key: str, given: str | None, transport: str) -> str:
    if given is None:
        return _LINUX_FOLDER if transport == "ssh" else _ANDROID_FOLDER
    if given.startswith("/"):
        return given.rstrip("/") or "/"
    if transport != "ssh":
        raise UsageError(f"{key}: '{given}' is relative. Give a path such as {_ANDROID_FOLDER}")
    # ssh starts in the home folder. The dot keeps a name from being read as an option.
    return "./" + re.sub(r"^~(/|$)", "", given)
