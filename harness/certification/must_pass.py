"""Reads the must-pass lists that ship with etconform. suites/must_pass.py writes them."""

import dataclasses
import hashlib
import json
import lzma
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.certification.fingerprint import Fingerprint
from harness.core.errors import UsageError, choices
from harness.core.settings import TIERS
from harness.core.stored import refuse_newer
from harness.judging.requirements import Requirements
from harness.judging.rules import RULES, Rule, rule_named

FORMAT = 2
# Lists up to this version have shipped, so they never change.
NEWEST_RELEASED = 1
FOLDER = Path(__file__).with_name("lists")
_SUFFIX = ".json.xz"

Limits = dict[str, dict[str, float | None]]


class UnlistedTarget(UsageError):
    """The must-pass list has no cases for the target."""


@dataclass(frozen=True)
class Terms:
    """How a case is to be judged on one target."""

    # For each output, the rule's name and its scale, if it is quantized.
    outputs: list[tuple[str, float | None]]
    quantized: bool
    tosa_rule: str | None
    total_bound: float


@dataclass(frozen=True)
class Listed:
    """One case that a target has to pass."""

    id: str
    suite: str
    case: str
    # These two are None where the toolchain that made the list failed too early to give them.
    fingerprint: Fingerprint | None
    terms: Terms | None
    # Whether a partitioner may leave the case on the CPU, which makes it `unsupported`.
    may_decline: bool
    # What a delegating target must delegate. None where the list does not say.
    requirements: Requirements | None


@dataclass(frozen=True)
class MustPass:
    """One version's cases for one target and tier."""

    version: int
    sha256: str
    seed: int
    limits: Limits
    cases: Mapping[str, Listed]

    @property
    def rules(self) -> dict[str, Rule]:
        """The rules by name, with this list's limits in place of the installed ones."""
        return {name: _with_limits(rule_named(name), self.limits[name]) for name in self.limits}


def versions() -> list[int]:
    """Return the versions of the installed lists, oldest first."""
    return sorted(int(path.name.removesuffix(_SUFFIX)) for path in FOLDER.glob(f"*{_SUFFIX}"))


def list_path(version: int) -> Path:
    """Return the path of the list `version`, whether or not it exists."""
    return FOLDER / f"{version}{_SUFFIX}"


def read_stored(version: int) -> dict[str, Any]:
    """Return the JSON content of the list `version`. Raises UsageError if damaged or too new."""
    path = list_path(version)
    try:
        stored: dict[str, Any] = json.loads(lzma.decompress(path.read_bytes()))
    except (lzma.LZMAError, ValueError) as error:
        raise UsageError(f"{path} is damaged: {error}. Install etconform again") from None
    refuse_newer(stored, path, FORMAT)
    return stored


def newest(target: str, tier: str) -> MustPass:
    """Read the newest list's cases for `target` and `tier`, as `must_pass` does."""
    return must_pass(versions()[-1], target, tier)


def must_pass(version: int, target: str, tier: str) -> MustPass:
    """Read the cases of the list `version` for `target`, up to `tier`.

    Raises:
        UnlistedTarget: It has none.
        UsageError: The list is damaged or too new.
    """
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
        case["id"]: Listed(
            case["id"],
            case["suite"],
            case["case"],
            case["fingerprint"] and Fingerprint(**case["fingerprint"]),
            case["terms"] and Terms(**case["terms"]),
            case["may_decline"],
            _requirements(case),
        )
        for case in listed
    }
    return MustPass(version, digest, stored["seed"], stored["limits"], cases)


def installed_limits() -> Limits:
    """Return the numbers of this installation's rules, by the rule's name."""
    return {
        name: {key: n for key, n in dataclasses.asdict(rule).items() if not isinstance(n, str)}
        for name, rule in RULES.items()
    }


def _with_limits(rule: Rule, stated: Mapping[str, float | None]) -> Rule:
    """Give `rule` a list's limits, and lift any that was added after the list was made."""
    limits: dict[str, Any] = {}
    for field in dataclasses.fields(rule):
        if field.name in stated:
            limits[field.name] = stated[field.name]
        elif field.name.startswith("max_"):
            limits[field.name] = math.inf
    return dataclasses.replace(rule, **limits)


def _requirements(case: dict[str, Any]) -> Requirements | None:
    if "delegates" in case:
        return Requirements(delegates=case["delegates"], on_cpu=tuple(case["on_cpu"]))
    # List 1 does not state them. Outside these two suites, all of its work had to be delegated.
    return None if case["suite"] in ("partitioner", "explored") else Requirements()


def _listed(entry: dict[str, Any], target: str) -> dict[str, Any]:
    """Return what `entry` says for `target`. The list's hash covers exactly this."""
    return {
        "id": f"{entry['test']}[{entry['case']}-{target}]",
        **{key: entry[key] for key in ("suite", "case", "fingerprint")},
        **{key: entry[key] for key in ("delegates", "on_cpu") if key in entry},
        **{key: entry["on"][target][key] for key in ("terms", "may_decline")},
    }
