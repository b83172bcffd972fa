"""Reads the must-pass lists that ship with etconform. suites/must_pass.py writes them."""

import dataclasses
import hashlib
import json
import lzma
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.certification.fingerprint import Fingerprint
from harness.errors import UsageError, choices
from harness.rules.table import RULES
from harness.settings import TIERS
from harness.stored import refuse_newer

FORMAT = 1
FOLDER = Path(__file__).with_name("lists")
_SUFFIX = ".json.xz"

Limits = dict[str, dict[str, float | None]]


class UnlistedTarget(UsageError):
    pass


@dataclass(frozen=True)
class Terms:
    """How a case is to be judged on one target."""

    # For each output, the rule's name and the scale of its grid, if it has one.
    outputs: list[tuple[str, float | None]]
    quantized: bool
    tosa_rule: str | None
    total_bound: float


@dataclass(frozen=True)
class Listed:
    id: str
    suite: str
    case: str
    # These two are None where the toolchain that made the list failed too early to give them.
    fingerprint: Fingerprint | None
    terms: Terms | None
    # Whether a partitioner may leave the case on the CPU, which makes it `unsupported`.
    may_decline: bool


@dataclass(frozen=True)
class MustPass:
    """One version's cases for one target and tier."""

    version: int
    sha256: str
    seed: int
    limits: Limits
    cases: Mapping[str, Listed]


def versions() -> list[int]:
    return sorted(int(path.name.removesuffix(_SUFFIX)) for path in FOLDER.glob(f"*{_SUFFIX}"))


def list_path(version: int) -> Path:
    return FOLDER / f"{version}{_SUFFIX}"


def read_stored(version: int) -> dict[str, Any]:
    path = list_path(version)
    try:
        stored: dict[str, Any] = json.loads(lzma.decompress(path.read_bytes()))
    except (lzma.LZMAError, ValueError) as error:
        raise UsageError(f"{path} is damaged: {error}. Install etconform again") from None
    refuse_newer(stored, path, FORMAT)
    return stored


def newest(target: str, tier: str) -> MustPass:
    return must_pass(versions()[-1], target, tier)


def must_pass(version: int, target: str, tier: str) -> MustPass:
    stored = read_stored(version)
    known = {name for entry in stored["cases"] for name in entry["on"]}
    if target not in known:
        raise UnlistedTarget(
            f"Must-pass list {version} has no target '{target}'. {choices(target, known)}"
        )
    tiers = TIERS[: TIERS.index(tier) + 1]
    listed = [
        _listed(entry, target)
        for entry in stored["cases"]
        if (on := entry["on"].get(target)) and on["tier"] in tiers and not on["proves_nothing"]
    ]
    content = [target, tier, stored["seed"], stored["limits"], listed]
    digest = hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
    cases = {
        each["id"]: Listed(
            each["id"],
            each["suite"],
            each["case"],
            each["fingerprint"] and Fingerprint(**each["fingerprint"]),
            each["terms"] and Terms(**each["terms"]),
            each["may_decline"],
        )
        for each in listed
    }
    return MustPass(version, digest, stored["seed"], stored["limits"], cases)


def installed_limits() -> Limits:
    """The numbers in this installation's table of rules."""
    return {
        name: {key: n for key, n in dataclasses.asdict(rule).items() if not isinstance(n, str)}
        for name, rule in RULES.items()
    }


def _listed(entry: dict[str, Any], target: str) -> dict[str, Any]:
    """The list's hash covers exactly this."""
    return {
        "id": f"{entry['test']}[{entry['case']}-{target}]",
        **{key: entry[key] for key in ("suite", "case", "fingerprint")},
        **{key: entry["on"][target][key] for key in ("terms", "may_decline")},
    }
