"""Says whether the case, the program or only the device lies behind a changed result."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, Self

from harness.core.revisions import Revisions, revision_changes
from harness.judging.bundle import Bundle, CaseHashes
from harness.judging.bundle_hashes import data_hash, references_hash
from harness.results.result import Result


class Ingredients(NamedTuple):
    """What went into a result or a bundle. A hash is None if it was not made, or not recorded."""

    seed: int
    case: CaseHashes | None
    program: str | None
    data: str | None
    references: str | None
    revisions: Revisions
    # Its name and identity. Empty if nothing ran.
    device: Mapping[str, str]

    @classmethod
    def of_result(cls, result: Result) -> Self:
        """Read them from a result."""
        device = {"name": result.device, **result.device_identity} if result.device else {}
        hashes = result.program_sha256, result.data_hash, result.references_hash
        return cls(result.seed, result.case_hashes, *hashes, result.revisions, device)

    @classmethod
    def of_bundle(cls, bundle: Bundle) -> Self:
        """Read them from a bundle, which names no device."""
        source = bundle.provenance
        hashes = bundle.program_sha256, data_hash(bundle), references_hash(bundle)
        return cls(source.seed, source.case_hashes, *hashes, source.revisions, {})


def changed_case_parts(old: Ingredients, new: Ingredients) -> list[str]:
    """Name the parts of the case that are known to differ."""
    if old.seed != new.seed:
        return ["seed"]
    if old.case is None or new.case is None:
        return []
    # A case that failed early has fewer stages.
    options = zip(old.case.options, new.case.options, strict=False)
    differs = {
        "module": old.case.module != new.case.module,
        "inputs": old.case.inputs != new.case.inputs,
        "options": any(was != now for was, now in options),
    }
    return [part for part, changed in differs.items() if changed]


def describe_cause(old: Ingredients, new: Ingredients, *, instead: str | None = None) -> str:
    """Say what changed, and between which commits.

    Args:
        old: The ingredients before.
        new: Those after.
        instead: A cause that is known already, and which the ingredients do not show.
    """
    return "; ".join([instead or _cause(old, new), *revision_changes(old.revisions, new.revisions)])


def _cause(old: Ingredients, new: Ingredients) -> str:
    if parts := changed_case_parts(old, new):
        return f"the case changed, in its {' and '.join(parts)}"
    has_references = bool(old.references and new.references)
    same_references = has_references and old.references == new.references
    is_same_case = same_references or (old.case and new.case)
    doubt = "" if is_same_case else ", and whether the case changed is not recorded"
    if not old.program and not new.program:
        return f"neither run made a program{doubt}"
    if not old.program or not new.program:
        return (
            f"the program changed: only the {'old' if old.program else 'new'} run made one{doubt}"
        )
    if old.program != new.program:
        return f"the program changed{doubt}"
    if not has_references:
        return f"the program is the same{doubt}"
    if old.data != new.data:
        return f"the program changed, in its data files{doubt}"
    if not same_references:
        return f"the program is the same, but its references or rules changed{doubt}"
    if not old.device and not new.device:
        return "the case and the program are the same"
    details = ", ".join(_device_changes(old.device, new.device))
    return f"only the device changed ({details})" if details else "only the device changed"


def _device_changes(old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[str]:
    if not old or not new:
        yield f"none ran it in the {'new' if old else 'old'} run"
    elif old["name"] != new["name"]:
        yield f"{old['name']} -> {new['name']}"
    else:
        for key in (key for key, was in old.items() if new.get(key, was) != was):
            digits = 12 if key.endswith("sha256") else None
            yield f"{key} {old[key][:digits]} -> {new[key][:digits]}"
