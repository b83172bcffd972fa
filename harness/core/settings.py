"""The options of a run, which pytest sets and the Tester follows."""

import hashlib
import math
import os
from dataclasses import dataclass, field
from pathlib import Path

from harness.core.errors import UsageError

DEFAULT_DEADLINE = 180.0
# How often an infra_error is tried again.
RETRIES = 2
# Each contains the one before.
TIERS = ("smoke", "standard", "full")


def parse_deadline(text: str) -> float:
    """Return `text` as seconds. Raises UsageError unless it is above 0 and at most a million."""
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds <= 1e6:
        raise UsageError(f"'{text}' is no deadline. Give a positive number of seconds")
    return seconds


def _deadline_from_environment() -> float:
    return parse_deadline(os.environ.get("ETCONFORM_DEADLINE") or str(DEFAULT_DEADLINE))


def _lab_from_environment() -> Path | None:
    named = os.environ.get("ETCONFORM_LAB")
    return Path(named) if named else None


@dataclass(frozen=True)
class Settings:
    """The options that hold for every case of a run."""

    seed: int = 0
    # Empty for the first ready device of each target.
    devices: tuple[str, ...] = ()
    lab: Path | None = field(default_factory=_lab_from_environment)
    # Seconds for each stage, and for each run of a program.
    deadline: float = field(default_factory=_deadline_from_environment)
    # False keeps lowering in this process, where a debugger can reach it.
    isolate: bool = True
    # Whether programs and references may come from the lowering cache, and go into it.
    cache: bool = True
    # False leaves XNNPACK's quantizer all its patterns.
    shortcuts: bool = True


def mixed_seed(seed: int, *names: str) -> int:
    """Derive a seed from `seed` and `names` that is the same on every machine and process."""
    return int.from_bytes(hashlib.sha256(repr((seed, *names)).encode()).digest()[:7], "little")
