"""What a package holds. docs/certification.md describes the layout."""

from collections.abc import Iterable, Iterator
from typing import Literal

from harness.certification.must_pass import Limits
from harness.core.stored import Items, Record
from harness.interfaces.device import DeviceKind
from harness.results.result import Result

FORMAT = 2
MANIFEST = "manifest.json"
CHECKSUMS = "SHA256SUMS"
SIGNATURE = "SHA256SUMS.sig"
STATEMENT = "statement.toml"
WAIVERS = "waivers.toml"


class ListName(Record):
    """The version and the hash that identify a must-pass list."""

    version: int
    sha256: str


class Options(Record):
    """The options that the certification run was made with."""

    seed: int
    deadline: float
    lowering_cache: bool
    shortcuts: bool


class RanOn(Record):
    """A device that ran some of the package's programs."""

    name: str
    kind: DeviceKind | None
    # With the runner's checksum.
    identity: dict[str, str]


class Manifest(Record):
    """The content of manifest.json."""

    format: Literal[1, 2]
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
    # Format 1 ends here. A target from another package has a profile, and may leave cases out.
    profile: str | None = None
    # The target's reason, for each case that it declared it cannot do.
    unsupported: dict[str, str] = {}


def attempts(result: Result) -> Iterator[Result]:
    """Yield the earlier attempts of `result`, and then the result itself."""
    yield from result.earlier_attempts
    yield result


def devices_of(results: Iterable[Result]) -> tuple[RanOn, ...]:
    """Return the distinct devices that `results` ran on, in the order of their first use."""
    found = {
        (result.device, result.device_kind, tuple(sorted(result.device_identity.items()))): None
        for result in results
        if result.device is not None
    }
    return tuple(RanOn(name=name, kind=kind, identity=dict(pairs)) for name, kind, pairs in found)
