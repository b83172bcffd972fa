"""What happened to one case on one target and device. One line of results.jsonl."""

import math
from typing import Literal, Self

from pydantic import field_validator, model_validator

from harness.core.revisions import Revision
from harness.core.stored import Record
from harness.core.verdicts import Stage, Verdict
from harness.interfaces.device import DeviceKind
from harness.judging.bundle import CaseHashes
from harness.judging.error_map import ErrorMap
from harness.judging.fit import MemoryUse


class Layer(Record):
    """How one layer of a network fared, on the inputs that the device itself gave it.

    Attributes:
        module: The path of its module, such as `layer3.1.conv2`.
        operator: What it computes, such as `conv2d`.
        rule: The name of the rule that it was held to.
        passed: Whether it met that rule.
        error: The figures of its comparison, under the names that `Result.errors` uses.
        noise: The RMS of the quantized graph's distance from the float model here, over the RMS
            of the float model's values. None on a float target.
    """

    module: str
    operator: str
    rule: str
    passed: bool
    error: dict[str, int | float | None] = {}
    noise: float | None = None


class CpuWork(Record):
    """One operator call that no back end took.

    Attributes:
        operator: Its name, as in `Result.left_on_cpu`.
        module: The path of the module that makes the call. Empty for the model's own `forward`.
        reasons: What the partitioner said, in its own words. Empty if it gave no reason.
    """

    operator: str
    module: str
    reasons: tuple[str, ...] = ()


class Result(Record):
    """The verdict on one case, on one target and device, with the facts behind it.

    A result is true only for a pass. One that claims a pass without a program, a device and a
    comparison cannot be made.
    """

    format: Literal[1, 2] = 2
    id: str
    suite: str
    case: str
    target: str
    # None where nothing ran.
    device: str | None = None
    device_kind: DeviceKind | None = None
    # What the device says of itself, such as a board's serial and chipset.
    device_identity: dict[str, str] = {}
    verdict: Verdict
    stage: Stage
    message: str
    # The error beneath, where the message begins with a wrapper's, such as a pass manager's.
    cause: str | None = None
    # Whether that error came from importing a module, during a stage.
    import_failed: bool = False
    # Whether an expectation matched. It never changes the verdict.
    expected: bool = False
    expectation: str | None = None
    seed: int
    program_sha256: str | None = None
    program_bytes: int | None = None
    # With the program's hash, these tell what changed between two runs.
    case_hashes: CaseHashes | None = None
    data_hash: str | None = None
    references_hash: str | None = None
    # The module's own, such as `conv2d`, as export found them.
    operators: tuple[str, ...] = ()
    # The program's delegate calls, and the work that is outside them.
    delegates: int | None = None
    left_on_cpu: tuple[str, ...] = ()
    # How many calls of each operator the delegates took, and why each of the others was left.
    delegated: dict[str, int] = {}
    why_on_cpu: tuple[CpuWork, ...] = ()
    # The dtypes on which the delegates, or on `cpu` the kernels, ran each operator. One that was
    # lowered but may not have run, as in a branch, has none.
    operator_dtypes: dict[str, tuple[str, ...]] = {}
    # The savings that were made in lowering, such as `cache`.
    shortcuts: tuple[str, ...] = ()
    # The first link that broke, of a mismatch.
    link: str | None = None
    # Other devices that ran the same program and gave other outputs.
    differs_from: tuple[str, ...] = ()
    rules: tuple[str, ...] = ()
    # For each comparison made, the figures of each output. None stands for one that is not finite.
    errors: dict[str, list[dict[str, int | float | None]]] = {}
    # Where the errors of a mismatch lie.
    error_map: ErrorMap | None = None
    # Of a network that was judged layer by layer, and the module path of the first that failed.
    layers: tuple[Layer, ...] = ()
    first_departure: str | None = None
    # The metric on held-out data, for `float_model`, `quantized_graph` and `device`.
    accuracy: dict[str, float] = {}
    # Bytes, read from the program: `constants`, `planned`, `scratch` and `fast_scratch`.
    memory: dict[str, int] = {}
    # Those bytes beside each size that the lab file or the device states.
    memory_uses: tuple[MemoryUse, ...] = ()
    # The bytes that firmware must set aside: `method_pool`, which is an estimate, `scratch_pool`
    # and `fast_scratch`.
    pools: dict[str, int] = {}
    # The compiler's figures, such as `cycles`. They are never measurements.
    estimates: dict[str, int | float] = {}
    # The compiler's estimate of the cycles for each module path, in the order of execution.
    estimated_layer_cycles: dict[str, int] = {}
    # What a suite adds of its own, such as what the dtype contract says.
    facts: dict[str, str | bool] = {}
    # Seconds for each stage.
    timings: dict[str, float] = {}
    counters: dict[str, int] = {}
    settings: dict[str, str | int] = {}
    toolchain: dict[str, str] = {}
    revisions: dict[str, Revision] = {}
    # The command that runs this case again.
    repeat: str | None = None
    # The folder with a failure's bundle, outputs and log, relative to the report's.
    evidence: str | None = None
    earlier_attempts: tuple["Result", ...] = ()

    @field_validator("errors")
    @classmethod
    def _fit_for_json(
        cls, errors: dict[str, list[dict[str, int | float | None]]]
    ) -> dict[str, list[dict[str, int | float | None]]]:
        return {
            comparison: [
                {
                    name: n if n is not None and math.isfinite(n) else None
                    for name, n in figures.items()
                }
                for figures in outputs
            ]
            for comparison, outputs in errors.items()
        }

    @field_validator("message", "cause")
    @classmethod
    def _encodable(cls, text: str | None) -> str | None:
        return text and text.encode(errors="backslashreplace").decode()

    @model_validator(mode="after")
    def _a_pass_ran_and_was_compared(self) -> Self:
        if self.verdict is Verdict.PASS and not (
            self.device and self.program_sha256 and self.errors
        ):
            raise ValueError("a pass needs a program, a device and a comparison")
        return self

    @property
    def is_clean_pass(self) -> bool:
        """Whether it is a pass on which every device agreed."""
        return self.verdict is Verdict.PASS and not self.differs_from

    @property
    def zeros_would_pass(self) -> bool:
        """Whether the judge found the case invalid although every comparison held."""
        judged_invalid = self.verdict is Verdict.INVALID_CASE and self.stage is Stage.COMPARE
        return judged_invalid and self.link is None

    @property
    def main_line(self) -> str:
        """The line that sums it up: the first of its cause, or else of its message."""
        return (self.cause or self.message).strip().partition("\n")[0].strip()

    def __bool__(self) -> bool:
        """Return `is_clean_pass`."""
        return self.is_clean_pass

    def __str__(self) -> str:
        where = f"{self.target} on {self.device}" if self.device else self.target
        return f"{self.verdict} ({where}, stage {self.stage}): {self.message}"
