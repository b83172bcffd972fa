"""What a device is: something that runs a program and returns its outputs."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from harness.core.values import Spec, Values
from harness.core.verdicts import Link
from harness.programs.placement import MemoryPlacement


class DeviceKind(StrEnum):
    """What a device's results are evidence of: this machine, a model of a chip, or a real chip."""

    HOST = "host"
    EMULATED = "emulated"
    SIMULATED = "simulated"
    HARDWARE = "hardware"


@dataclass(frozen=True)
class JobCall:
    """How one of a job's input sets is run.

    Attributes:
        method: The name of the method to call.
        continues: Whether the call finds the state that the call before it left. If not, the
            program is loaded afresh for it, which starts a new scenario.
    """

    method: str = "forward"
    continues: bool = False


@dataclass(frozen=True)
class Job:
    """A program and its inputs, as `Device.run` receives them.

    A job holds no reference outputs, so a device cannot pass by echoing them.

    Attributes:
        program: The bytes of the .pte file.
        input_sets: For each run, the method's inputs, flattened and in the program's dim order.
        output_specs: For each input set, the spec that each output should have. It serves devices
            that return bytes without saying what they are.
        seed: A seed for anything that the device does at random.
        deadline: The seconds allowed for each run. The device must enforce it.
        calls: For each input set, its method and whether it continues a scenario. It is empty
            where each set is one call of `forward` on a freshly loaded program.
        data: The .ptd files that hold the program's weights, by name without the suffix.
    """

    program: bytes
    input_sets: tuple[Values, ...]
    output_specs: tuple[tuple[Spec, ...], ...]
    seed: int
    deadline: float
    calls: tuple[JobCall, ...] = ()
    data: Mapping[str, bytes] = field(default_factory=dict)


@dataclass(frozen=True)
class Execution:
    """What `Device.run` returns: the outputs, which have yet to be judged.

    Attributes:
        output_sets: The outputs for each of the job's input sets, in the same order.
        log: What the device printed. Of a long log, only the head and the tail are kept.
        counters: Performance counters by name. Reports and `diff` read `cycles`.
    """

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


@dataclass(frozen=True)
class DeviceMemory:
    """The sizes of a device's memories, in bytes. None stands for a size that is not known.

    Attributes:
        sram: All the SRAM that the board's NPU can reach.
        fast_scratch: The part of it that the firmware reserves for a `Dedicated_Sram` program.
        scratch_pool: The firmware's pool for a delegate's scratch, and for kernels' temporaries.
        method_pool: The firmware's pool for planned tensors and the runtime's own structures.
        program_pool: The room for the .pte file.
    """

    sram: int | None = None
    fast_scratch: int | None = None
    scratch_pool: int | None = None
    method_pool: int | None = None
    program_pool: int | None = None


@dataclass(frozen=True)
class MemoryBudget:
    """The memory that a lab file allows a program, in bytes. None stands for no limit.

    Attributes:
        sram: All the SRAM that the program may use.
        flash: The room for its .pte and .ptd files.
        settings: The `system_config` and the `memory_mode` that the lab file compiles for.
        placement: What lies in SRAM under those, which the user's own config file may define.
    """

    sram: int | None = None
    flash: int | None = None
    settings: Mapping[str, str] = field(default_factory=dict)
    placement: MemoryPlacement = field(default_factory=MemoryPlacement)


class Device(ABC):
    """Something that runs a program and returns its outputs, such as a board or a simulator.

    A subclass sets `name`, and implements `kind`, `missing`, `describe` and `run`. etconform asks
    `missing` before each job, and judges what `run` returns. A device compares nothing itself.

    Attributes:
        name: The name that `--device` selects.
        link: The form of the model that is blamed when this device's outputs are wrong.
        on_request: Whether the device runs only when `--device` names it.
        runs_scenarios: Whether `run` follows `Job.calls`. If not, a job with any is `unsupported`.
        loads_data: Whether `run` loads `Job.data`. If not, a job with any is `unsupported`.
        budget: What the lab file allows the programs that run here. The device's target sets it.
    """

    name: str
    link = Link.DEVICE
    on_request = False
    runs_scenarios = False
    loads_data = False
    budget = MemoryBudget()

    @property
    @abstractmethod
    def kind(self) -> DeviceKind:
        """The kind of evidence that this device gives. Every result records it."""

    @property
    def recorded_name(self) -> str:
        """The name in results. It differs from `name` if a stand-in answers for the device."""
        return self.name

    @property
    def identity(self) -> Mapping[str, str]:
        """What the unit that took the latest job says of itself, such as its serial number."""
        return {}

    def linked_kernels(self) -> Sequence[str]:
        """Return the CPU kernels that it can run, such as `aten.add.out`, if it can list them.

        `etconform coverage` asks the first device of a target that delegates nothing.
        """
        return ()

    def runs_like_python_runtime(self, program: bytes) -> bool:
        """Say whether ExecuTorch's Python runtime runs `program` with the same kernels.

        A reproducer then needs no etconform. It is asked only of a device of the kind `host`.
        """
        return True

    @property
    def memory(self) -> DeviceMemory:
        """The sizes of the device's memories, as far as they are known.

        A program that needs more is `does_not_fit`, and is never given to `run`.
        """
        return DeviceMemory()

    @abstractmethod
    def missing(self) -> str | None:
        """Return what the device lacks and how to get it, or None if it is ready. Be quick."""

    def self_test(self) -> str | None:
        """Make the checks that are too slow to repeat for each case, and answer like `missing`."""
        return None

    def survey(self, *, wanted: bool) -> Sequence[Unit] | None:
        """Return the state of each unit of a pool, or None if this device is no pool.

        Unless `wanted` is true, no service may be started to find the units.
        """
        return None

    @abstractmethod
    def describe(self) -> str:
        """Return one line that identifies a ready device, for `etconform doctor`."""

    @abstractmethod
    def run(self, job: Job) -> Execution:
        """Run the job's program once for each input set, and return the outputs.

        Raises:
            Failure: The program did not finish. Use `runtime_error` if the runtime refused it,
                `crash` if it died, `timeout` if it overran `job.deadline`, and `infra_error` if
                the rig is at fault. Any other exception counts as an `infra_error`.
        """
