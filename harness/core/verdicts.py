"""The closed set of verdicts, and the stages at which they are reached."""

from enum import StrEnum


class Verdict(StrEnum):
    PASS = "pass"
    MISMATCH = "mismatch"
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
        """True only for a pass, so that `assert result.verdict` cannot accept a failure."""
        return self is Verdict.PASS

    @property
    def is_skip(self) -> bool:
        return self in (Verdict.UNSUPPORTED, Verdict.NOT_RUN)

    @property
    def is_failure(self) -> bool:
        return self is not Verdict.PASS and not self.is_skip


class Stage(StrEnum):
    """In the order in which they run."""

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
    """Each is held to the one before it."""

    FLOAT_MODEL = "float model"
    QUANTIZED_GRAPH = "quantized graph"
    TOSA_GRAPH = "TOSA graph"
    DEVICE = "device"


class Failure(Exception):
    """Ends a case early with a verdict. Back ends and devices raise it; users get a Result."""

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

    def __str__(self) -> str:
        return self.message
