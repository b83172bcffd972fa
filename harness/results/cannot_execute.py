"""Records of why some declared operators cannot be executed, kept in TOML beside the suites."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal

from pydantic import Field

from harness.core.stored import Items, Record, read_toml, validated
from harness.results.declarations import Obstacle
from harness.results.expectations import (
    Patterns,
    Ranges,
    fits,
    in_ranges,
    require_installed_targets,
    toml_files,
)

FORMAT = 2
FOLDER = "cannot_execute"


class ObstacleRecord(Record):
    """One entry of such a file. docs/coverage.md describes the fields."""

    target: Patterns
    operators: Patterns
    reason: str = Field(pattern=r"\S")
    device: Patterns = ("*",)
    toolchain: Ranges = {}


class _RecordFile(Record):
    format: Literal[2]
    record: Items[ObstacleRecord] = ()


def load_records(suite_folders: Iterable[Path]) -> list[ObstacleRecord]:
    """Read the records beside the suites in each folder.

    Raises:
        UsageError: A file is malformed, or names a target that does not exist.
    """
    records: list[ObstacleRecord] = []
    for path in (path for folder in suite_folders for path in toml_files(folder, FOLDER)):
        entries = validated(_RecordFile, read_toml(path), path, FORMAT).record
        for number, entry in enumerate(entries):
            require_installed_targets(entry.target, f"{path}: record[{number}]")
        records += entries
    return records


def obstacles(
    records: Sequence[ObstacleRecord], target: str, versions: Mapping[str, str]
) -> tuple[Obstacle, ...]:
    """Return what `records` say of `target`, under the toolchain's `versions`."""
    return tuple(
        Obstacle(operators=record.operators, reason=record.reason, devices=record.device)
        for record in records
        if fits(target, *record.target) and in_ranges(versions, record.toolchain)
    )
