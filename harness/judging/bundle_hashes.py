"""Hashes of what a bundle holds beside its program, by which `diff` tells what changed."""

import hashlib
from collections.abc import Iterable

from harness.judging.bundle import Bundle


def data_hash(bundle: Bundle) -> str | None:
    """Hash the program's .ptd files. Return None if it has none."""
    return _hash(bundle.data.values()) if bundle.data else None


def references_hash(bundle: Bundle) -> str:
    """Hash all that a device is given and held to: the calls, their references and the rules."""
    rules = [(bundle.rule(output.name), output.grid) for output in bundle.all_rules]
    # A rule's reason is only for people.
    limits = [({**vars(rule), "reason": ""}, grid) for rule, grid in rules]
    parts = [repr((limits, bundle.tosa_rule)).encode()]
    for own in bundle.sets:
        parts.append(repr((own.method, own.continues, own.in_range)).encode())
        references = (own.references[name] for name in sorted(own.references))
        parts += [value.data for row in (own.inputs, own.expected, *references) for value in row]
    return _hash(parts)


def _hash(parts: Iterable[bytes]) -> str:
    digests = b"".join(hashlib.sha256(part).digest() for part in parts)
    return hashlib.sha256(digests).hexdigest()[:16]
