"""What a target and a device are. None of this imports torch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING

from harness.values import Spec, Values
from harness.verdicts import Link

if TYPE_CHECKING:
    from harness.lowering.backend import Backend

# The one feature that the harness itself knows a case to need.
DYNAMIC_SHAPES = "dynamic_shapes"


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


@dataclass(frozen=True)
class Target:
    """A back end at one precision, with the devices that can run its programs."""

    name: str
    # Imports torch, so it is called only when something is lowered.
    load_backend: Callable[[], "Backend"]
    # The preferred one first.
    devices: Sequence[Device]
    # What was chosen for the compiler, such as a MAC count. Results record it.
    settings: Mapping[str, str | int] = field(default_factory=dict)
    # For a feature that it cannot offer, the reason.
    lacks: Callable[[str], str | None] = lambda feature: None
    # Whether it differs from another target in precision alone. It then takes a case in the full
    # tier only, unless the case asks for variants.
    is_variant: bool = False
    # None if the tools that lower are here. Otherwise what is absent, and how to get it.
    missing: Callable[[], str | None] = lambda: None
    # The same for a vendor's compiler, without which the stages before `partition` still run.
    missing_compiler: Callable[[], str | None] = lambda: None
    # The importable packages that decide its programs, beside torch, ExecuTorch and the harness.
    # The lowering cache watches their files. With None, its programs are never cached.
    lowered_by: Sequence[str] | None = None
    # The modules of those packages that its devices import, even for a cached case.
    run_by: Sequence[str] = ()
    # The operators that its quantizer takes only when they are fused into the one before.
    quantized_only_fused: Sequence[str] = ()

    def cannot_quantize(self, operator: str) -> str | None:
        """Returns the declared reason why its quantizer leaves `operator` alone, if it has one."""
        if operator in self.quantized_only_fused:
            return f"{self.name} quantizes {operator} only when it is fused into another operator"
        return self.lacks(operator)
