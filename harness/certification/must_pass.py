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
# A profile has the cases and terms of one built-in target. Packages name these, so none may change.
PROFILES = {"float": "tosa_fp", "float16": "exynos_fp16", "int8": "tosa_int", "int16": "u85_a16w8"}

Limits = dict[str, dict[str, float | None]]


class UnlistedTarget(UsageError):
    """The must-pass list has no cases for the target, or for the profile that it names."""


@dataclass(frozen=True)
class Terms:
    """How a case is to be judged on one target."""

    # For each output, the rule's name and its scale, if it is quantized.
    outputs: list[tuple[str, float | None]]
    quantized: bool
    tosa_rule: str | None
    total_bound: float
    # Whether its layers may clear outputs that miss their rule.
    by_layer: bool = False
    # Zero where no output has the rule float_deep.
    total_pytorch_error: float = 0.0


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
    # Whether a sound program for it may need more SRAM than a reference board has.
    may_not_fit: bool = False


@dataclass(frozen=True)
class MustPass:
    """One version's cases for one target and tier. A vendor's target has those of a `profile`."""

    version: int
    sha256: str
    seed: int
    limits: Limits
    cases: Mapping[str, Listed]
    profile: str | None = None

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


def newest(target: str, tier: str, profile: str | None = None) -> MustPass:
    """Read the newest list's cases for `target` and `tier`, as `must_pass` does."""
    return must_pass(versions()[-1], target, tier, profile)


def must_pass(version: int, target: str, tier: str, profile: str | None = None) -> MustPass:
    """Read the cases of the list `version` for `target`, up to `tier`.

    A target that the list does not know gets those of `profile`. Their hash is then the same for
    every such target.

    Raises:
        UnlistedTarget: There are none, or a target with cases of its own names a profile.
        UsageError: The list is damaged or too new.
    """
    stored = read_stored(version)
    known = {name for entry in stored["cases"] for name in entry["on"]}
    if profile is None and target not in known:
        raise UnlistedTarget(
            f"Must-pass list {version} has no target '{target}'. A target from another package "
            f"needs --profile, with one of: {', '.join(PROFILES)}. {choices(target, known)}"
        )
    if profile is not None and profile not in PROFILES:
        raise UnlistedTarget(f"There is no profile '{profile}'. {choices(profile, PROFILES)}")
    if profile is not None and target in known:
        raise UnlistedTarget(f"{target} has a must-pass list of its own. Leave out --profile")
    entries = stored["cases"] if profile is None else _profile_entries(stored["cases"], profile)
    name = profile or target
    tiers = TIERS[: TIERS.index(tier) + 1]
    listed = [
        _listed(entry, name)
        for entry in entries
        if (on := entry["on"].get(name)) and on["tier"] in tiers and not on["proves_nothing"]
    ]
    content = [name, tier, stored["seed"], stored["limits"], listed]
    digest = hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
    ids = (f"{case['id'].removesuffix(f'{name}]')}{target}]" for case in listed)
    cases = {
        id: Listed(
            id,
            case["suite"],
            case["case"],
            case["fingerprint"] and Fingerprint(**case["fingerprint"]),
            case["terms"] and Terms(**case["terms"]),
            case["may_decline"],
            _requirements(case),
            case.get("may_not_fit", False),
        )
        for id, case in zip(ids, listed, strict=True)
    }
    return MustPass(version, digest, stored["seed"], stored["limits"], cases, profile)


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


def _profile_entries(entries: list[dict[str, Any]], profile: str) -> list[dict[str, Any]]:
    """Return the entries of a profile, with its name in place of a target's."""
    # Any other test is about one back end's own code, and does not run on a vendor's target.
    on_cpu, on_tosa = ({e["test"] for e in entries if n in e["on"]} for n in ("cpu", "tosa_int"))
    return [
        entry | {"on": {profile: on | {"terms": on["terms"] | {"tosa_rule": None}}}}
        for entry in entries
        if entry["test"] in on_cpu and entry["test"] in on_tosa
        # Where the list fixes no terms, a vendor could pick its own.
        if (on := entry["on"].get(PROFILES[profile])) and on["terms"] and entry["fingerprint"]
    ]


def _requirements(case: dict[str, Any]) -> Requirements | None:
    if case.get("on_cpu") == "any":
        return Requirements(delegates=case["delegates"], any_on_cpu=True)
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
        **({"may_not_fit": True} if entry["on"][target].get("may_not_fit") else {}),
    }
