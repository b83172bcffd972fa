"""Takes one model through one target, and keeps the evidence."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from harness.core.settings import Settings
from harness.core.verdicts import Stage, Verdict
from harness.graphs.model import Arguments
from harness.interfaces.registry import load_target
from harness.interfaces.target import Target
from harness.lowering.spool import Spooled
from harness.results.exceptions import VerdictError
from harness.results.recording import Evidence, Identity, Recorder, recording
from harness.results.result import Result
from harness.testing.tester import Tester


@dataclass(frozen=True)
class Model:
    """A module with its example inputs and its calibration data."""

    module: torch.nn.Module
    inputs: Arguments
    # Arguments, or Calls. Empty to calibrate on the inputs.
    calibration: Sequence[Any] | Spooled = ()
    # Further arguments of the Tester, such as `methods` and `calls`.
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class TargetSetup:
    """A target, with the choices that say how a model is quantized, run and judged on it."""

    target: str
    settings: Settings
    per_channel: bool | None = None
    # False for a model that holds its own quantize steps.
    quantize: bool = True
    rule: str | None = None
    # Patterns of operators, or `any`.
    on_cpu: tuple[str, ...] = ()
    layers: bool | None = None
    # Whether a mismatch is probed to name its layer, which a search's trials have no use for.
    locates: bool = False

    def load_target(self) -> Target:
        """Return the target, configured by the settings' lab file."""
        return load_target(self.target, self.settings.lab)


@dataclass(frozen=True)
class ModelAttempt:
    """What came of taking one model through one target."""

    result: Result
    evidence: Evidence

    @property
    def keeps_state(self) -> bool:
        """Whether the program was run on calls that share state."""
        bundle = self.evidence.bundle
        return bundle is not None and any(input_set.continues for input_set in bundle.sets)


class AttemptRecorder(Recorder):
    """Supplies `settings` and any `identity`, and keeps the latest attempt in `kept`."""

    def __init__(self, settings: Settings, identity: Identity | None = None) -> None:
        # No model here is seen twice, so it would only fill the cache.
        self._settings = dataclasses.replace(settings, cache=False)
        self._identity = identity
        self.kept: ModelAttempt | None = None

    @property
    def settings(self) -> Settings:
        """Return the given settings, with the lowering cache turned off."""
        return self._settings

    def identify(self, module_name: str, target: str) -> Identity:
        """Return the given identity, or else the usual one for a module."""
        return self._identity or super().identify(module_name, target)

    def record(self, result: Result, evidence: Evidence) -> Result:
        """Keep `result` with its evidence, and return it unchanged."""
        self.kept = ModelAttempt(result, evidence)
        return result


def make_tester(model: Model, setup: TargetSetup, recorder: Recorder | None = None) -> Tester:
    """Return a Tester for `model` whose results go to `recorder`, or else nowhere."""
    with recording(recorder or AttemptRecorder(setup.settings)):
        tester = Tester(
            model.module,
            model.inputs,
            setup.target,
            rule=setup.rule,
            layers=setup.layers,
            on_cpu="any" if "any" in setup.on_cpu else setup.on_cpu,
            **model.options,
        )
    tester._case_run.session.may_be_interrupted = False
    tester._case_run.locates = setup.locates
    return tester


def attempt(
    model: Model, setup: TargetSetup, on_stage: Callable[[Stage], None] = lambda stage: None
) -> ModelAttempt:
    """Lower `model` through the Tester, run it and judge it. No verdict is raised.

    `on_stage` is told of each stage as it starts.
    """
    recorder = AttemptRecorder(setup.settings)
    tester = make_tester(model, setup, recorder)
    tester._case_run.on_stage = on_stage
    with contextlib.suppress(VerdictError):
        if setup.quantize:
            tester.quantize(calibration=model.calibration or None, per_channel=setup.per_channel)
        tester.export().to_edge().partition().to_executorch().run_method_and_compare_outputs()
    assert recorder.kept is not None
    return recorder.kept


def is_rigs_fault(result: Result, setup: TargetSetup) -> bool:
    """Say whether `result` is an `infra_error` that a plain convolution gets too."""
    if result.verdict is not Verdict.INFRA_ERROR:
        return False
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        control = Model(torch.nn.Conv2d(4, 4, 3).eval(), (torch.randn(1, 4, 8, 8),))
    plain = dataclasses.replace(setup, quantize=True, rule=None)
    return attempt(control, plain).result.verdict is Verdict.INFRA_ERROR


def describe_rigs_fault(result: Result) -> str:
    """Return the message for a `result` that `is_rigs_fault` accepts."""
    return f"The rig fails on a plain convolution too, so no model is to blame.\n{result}"
