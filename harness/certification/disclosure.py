"""Decides what a package, which is made to be sent out, may say of a result.

Only what is named here goes in. Text from a tool, a device or the lab file stays out whole, since
no search of it could find every login, host name, secret and path.
"""

import re
import shlex
from collections.abc import Mapping

from harness.core.verdicts import Stage, Verdict
from harness.results.result import Result

# These come from the suites, the program and the comparison, and so are the same in any lab.
COPIED_FIELDS = frozenset(
    {
        *("format", "id", "suite", "case", "target", "seed", "settings", "toolchain", "facts"),
        *("device", "device_kind", "verdict", "stage", "link", "differs_from", "expected"),
        *("program_sha256", "program_bytes", "operators", "delegates", "left_on_cpu", "shortcuts"),
        *("rules", "errors", "error_map", "timings", "counters", "evidence", "delegated"),
        "operator_dtypes",
        *("layers", "first_departure", "accuracy", "memory", "estimates", "estimated_layer_cycles"),
        *("memory_uses", "pools", "import_failed"),
        *("revisions", "case_hashes", "data_hash", "references_hash"),
    }
)
WITHHELD_MESSAGE = "The message is left out, since a tool or a device may have written it"

# What a device is, as opposed to where it is or whose. Android's build id can hold a login.
PUBLIC_IDENTITY_KEYS = (
    *("os", "machine", "model", "soc", "chipset", "transport", "simulator"),
    *("runner", "runner_sha256"),
)
# Whoever builds a kernel may add any suffix to its version.
_KERNEL_SUFFIX = re.compile(r"(?<=\d)[^\d.].*")
_PATH_OR_ADDRESS = re.compile(r"[/\\@]")
_JUDGED = (Verdict.PASS, Verdict.MISMATCH, Verdict.INCONCLUSIVE, Verdict.INVALID_CASE)


def disclosed(result: Result, tier: str, device: str) -> Result:
    """Return `result` as a package holds it. `tier` and `device` are the run's options."""
    repeat = ["etconform", "run", result.id, f"--seed={result.seed}", f"--tier={tier}"]
    repeat += [f"--target={result.target}", f"--device={device}"]
    return Result(
        **{name: getattr(result, name) for name in COPIED_FIELDS},
        message=result.message if _has_our_message(result) else WITHHELD_MESSAGE,
        device_identity=_disclosed_identity(result.device_identity),
        repeat=shlex.join(repeat),
        earlier_attempts=tuple(
            disclosed(attempt, tier, device) for attempt in result.earlier_attempts
        ),
    )


def _has_our_message(result: Result) -> bool:
    judged = result.stage is Stage.COMPARE and result.verdict in _JUDGED
    return judged or result.verdict is Verdict.NOT_DELEGATED


def _disclosed_identity(identity: Mapping[str, str]) -> dict[str, str]:
    kept = {
        key: value
        for key, value in identity.items()
        if key in PUBLIC_IDENTITY_KEYS and not _PATH_OR_ADDRESS.search(value)
    }
    if "os" in kept:
        kept["os"] = _KERNEL_SUFFIX.sub("", kept["os"])
    # A reader should know that something stood between the board and the runner.
    return kept | ({"launcher": "used"} if "launcher" in identity else {})
