"""What a package holds. docs/certification.md describes the layout."""

from collections.abc import Iterable, Iterator
from typing import Literal

from harness.certification.must_pass import Limits
from harness.core.stored import Items, Record
from harness.interfaces.device import DeviceKind
from harness.results.result import Result

FORMAT = 1
MANIFEST = "manifest.json"
CHECKSUMS = "SHA256SUMS"
SIGNATURE = "SHA256SUMS.sig"
STATEMENT = "statement.toml"
WAIVERS = "waivers.toml"


class ListName(Record):
    version: int
    sha256: str


class Options(Record):
    seed: int
    deadline: float
    lowering_cache: bool
    shortcuts: bool


class RanOn(Record):
    name: str
    kind: DeviceKind | None
    # With the runner's checksum.
    identity: dict[str, str]


class Manifest(Record):
    """The content of manifest.json."""

    format: Literal[1]
    # In UTC, by the vendor's clock.
    created: str
    must_pass: ListName
    target: str
    tier: str
    settings: dict[str, str | int]
    options: Options
    toolchain: dict[str, str]
    # The machine that lowered the programs.
    host: str
    devices: Items[RanOn]
    # The numbers of the rules that the vendor's installation judged by.
    limits: Limits
    # The reason, for each case that a waiver excused.
    waived: dict[str, str]
    signed: bool


def attempts(result: Result) -> Iterator[Result]:
    yield from result.earlier_attempts
    yield result


def devices_of(results: Iterable[Result]) -> tuple[RanOn, ...]:
    found = {
        (each.device, each.device_kind, tuple(sorted(each.device_identity.items()))): None
        for each in results
        if each.device is not None
    }
    return tuple(RanOn(name=name, kind=kind, identity=dict(pairs)) for name, kind, pairs in found)
