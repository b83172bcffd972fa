"""What a device is: something that runs a program and returns its outputs."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from harness.core.values import Spec, Values
from harness.core.verdicts import Link


class DeviceKind(StrEnum):
    """What a result is evidence of."""

    HOST = "host"
    EMULATED = "emulated"
    SIMULATED = "simulated"
    HARDWARE = "hardware"


@dataclass(frozen=True)
class Job:
    """All that a device gets to see. It holds no reference, so none can be echoed back."""

    program: bytes
    input_sets: tuple[Values, ...]
    # For each input set; for devices that return bytes without saying what they are.
    output_specs: tuple[tuple[Spec, ...], ...]
    seed: int
    # Seconds for each run of the program.
    deadline: float


@dataclass(frozen=True)
class Execution:
    output_sets: tuple[Values, ...]
    log: str = ""
    counters: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Unit:
    """One member of a pool, such as a board, as `etconform doctor` shows it."""

    name: str
    # One word, such as `ready` or `offline`.
    state: str
    # What it is, or else the cause and the remedy.
    text: str
    usable: bool
    # Whether the rig needs mending, as opposed to this unit being meant for other work.
    faulty: bool = False


class Device(ABC):
    # What --device selects.
    name: str
    # Which link a wrong output of it breaks.
    link = Link.DEVICE
    # Whether it runs only where --device names it.
    on_request = False

    @property
    @abstractmethod
    def kind(self) -> DeviceKind: ...

    @property
    def recorded_name(self) -> str:
        """What results call it. This differs from `name` where a stand-in answers for it."""
        return self.name

    @property
    def identity(self) -> Mapping[str, str]:
        """What the unit that took the latest run says of itself. Results record it."""
        return {}

    @abstractmethod
    def missing(self) -> str | None:
        """None if the device is ready. Otherwise what is absent, and how to get it."""

    def self_test(self) -> str | None:
        """Like `missing`, for checks that are too slow to make before every case."""
        return None

    def survey(self, *, wanted: bool) -> Sequence[Unit] | None:
        """For a pool, the state of each unit. Unless `wanted`, it starts no service to find any."""
        return None

    @abstractmethod
    def describe(self) -> str:
        """One line that identifies a ready device."""

    @abstractmethod
    def run(self, job: Job) -> Execution:
        """Runs the program once for each input set, or raises Failure."""
