"""The closed set of verdicts, and the stages at which they are reached."""

from enum import StrEnum


class Verdict(StrEnum):
    """How a case ended on one target and device. Only `PASS` is true in a condition.

    Attributes:
        PASS: The program ran, and every output met its rule.
        MISMATCH: The program ran, and an output did not meet its rule.
        INCONCLUSIVE: A deep network ran, and its outputs neither clear the device nor accuse it.
        DOES_NOT_FIT: The program needs more memory than the device has, or the lab file allows.
        NOT_DELEGATED: Work that the back end should have taken stayed on the CPU.
        LOWERING_ERROR: A stage of the toolchain refused the model.
        RUNTIME_ERROR: The runtime refused to load or run the program.
        CRASH: A compiler, the runner or a device died.
        TIMEOUT: One of those overran its deadline.
        INFRA_ERROR: The rig or etconform itself failed. Only this verdict is retried.
        INVALID_CASE: The case is at fault, as when eager PyTorch fails on it.
        UNSUPPORTED: The target declares that it cannot do this.
        NOT_RUN: A tool or a device is absent.
    """

    PASS = "pass"
    MISMATCH = "mismatch"
    INCONCLUSIVE = "inconclusive"
    DOES_NOT_FIT = "does_not_fit"
    NOT_DELEGATED = "not_delegated"
    LOWERING_ERROR = "lowering_error"
    RUNTIME_ERROR = "runtime_error"
    CRASH = "crash"
    TIMEOUT = "timeout"
    INFRA_ERROR = "infra_error"
    INVALID_CASE = "invalid_case"
    UNSUPPORTED = "unsupported"
    NOT_RUN = "not_run"

    def __bool__(self) -> bool:
        """Return true only for a pass, so that `assert result.verdict` cannot accept a failure."""
        return self is Verdict.PASS

    @property
    def is_skip(self) -> bool:
        """Whether the case was left untested, which pytest shows as a skip."""
        return self in (Verdict.UNSUPPORTED, Verdict.NOT_RUN)

    @property
    def is_failure(self) -> bool:
        """Whether the verdict is neither a pass nor a skip."""
        return self is not Verdict.PASS and not self.is_skip


class Stage(StrEnum):
    """The stages that a case goes through, in the order in which they run."""

    EAGER = "eager"
    QUANTIZE = "quantize"
    EXPORT = "export"
    TO_EDGE = "to_edge"
    PARTITION = "partition"
    TO_EXECUTORCH = "to_executorch"
    REFERENCE = "reference"
    RUN = "run"
    COMPARE = "compare"


class Link(StrEnum):
    """The forms that a model passes through. Each is compared with the one before."""

    FLOAT_MODEL = "float model"
    QUANTIZED_GRAPH = "quantized graph"
    TOSA_GRAPH = "TOSA graph"
    DEVICE = "device"


class Failure(Exception):
    """Ends a case early with a verdict. Back ends and devices raise it, and users get a Result.

    Args:
        verdict: Any verdict but `PASS`, which only a comparison of outputs can give.
        message: The cause and, if there is one, the remedy.
        log: What the tool or the device printed. It is saved with the failure's evidence.
        stage: The stage to blame. By default it is the one that was running.

    Raises:
        ValueError: `verdict` is `PASS`.
    """

    def __init__(
        self, verdict: Verdict, message: str, log: str = "", stage: Stage | None = None
    ) -> None:
        if verdict is Verdict.PASS:
            raise ValueError("only a comparison of outputs can give a pass")
        super().__init__(verdict, message, log, stage)
        self.verdict = verdict
        self.message = message
        self.log = log
        self.stage = stage
        # What went wrong, where `message` wraps that in further text.
        self.cause: str | None = None
        # Whether the error came from importing a module.
        self.import_failed = False
        # The number of the input set on which a run failed.
        self.input_set = 0

    def note_input_set(self, number: int) -> None:
        """Record that the input sets before `number` ran, and say so in the message."""
        if number:
            self.cause, self.input_set = self.cause or self.message, number
            self.message += f"\nThis was input set {number}; those before it ran."

    def __str__(self) -> str:
        return self.message
