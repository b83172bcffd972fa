"""Takes one model through one target, and keeps the evidence."""

import contextlib
import dataclasses
from dataclasses import dataclass
from typing import Any

import torch

from harness.core.settings import Settings
from harness.core.verdicts import Verdict
from harness.interfaces.registry import load_target
from harness.interfaces.target import Target
from harness.results.exceptions import VerdictError
from harness.results.recording import Evidence, Identity, Recorder, recording
from harness.results.result import Result
from harness.testing.tester import Tester

Arguments = tuple[Any, ...]


@dataclass(frozen=True)
class Model:
    module: torch.nn.Module
    inputs: Arguments
    # Empty to calibrate on the inputs.
    calibration: tuple[Arguments, ...] = ()


@dataclass(frozen=True)
class Setup:
    target: str
    settings: Settings
    per_channel: bool | None = None
    # False for a model that holds its own quantize steps.
    quantize: bool = True
    rule: str | None = None
    on_cpu: tuple[str, ...] = ()

    def load_target(self) -> Target:
        return load_target(self.target, self.settings.lab)


@dataclass(frozen=True)
class Attempt:
    result: Result
    evidence: Evidence
    # Can make the stages' graphs again.
    tester: Tester | None = None


class Keeper(Recorder):
    """Supplies the settings, and keeps the latest result with its evidence."""

    def __init__(self, settings: Settings, identity: Identity | None = None) -> None:
        # No model here is seen twice, so it would only fill the cache.
        self._settings = dataclasses.replace(settings, cache=False)
        self._identity = identity
        self.kept: Attempt | None = None

    @property
    def settings(self) -> Settings:
        return self._settings

    def identify(self, module_name: str, target: str) -> Identity:
        return self._identity or super().identify(module_name, target)

    def record(self, result: Result, evidence: Evidence) -> Result:
        self.kept = Attempt(result, evidence)
        return result


def attempt(model: Model, setup: Setup) -> Attempt:
    keeper = Keeper(setup.settings)
    with recording(keeper), contextlib.suppress(VerdictError):
        tester = Tester(
            model.module, model.inputs, setup.target, rule=setup.rule, on_cpu=setup.on_cpu
        )
        tester._case_run.session.may_be_interrupted = False
        if setup.quantize:
            tester.quantize(calibration=model.calibration or None, per_channel=setup.per_channel)
        tester.export().to_edge().partition().to_executorch().run_method_and_compare_outputs()
    assert keeper.kept is not None
    return Attempt(keeper.kept.result, keeper.kept.evidence, tester)


def is_rigs_fault(result: Result, setup: Setup) -> bool:
    """Whether this is an `infra_error` that a plain convolution gets too."""
    if result.verdict is not Verdict.INFRA_ERROR:
        return False
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        control = Model(torch.nn.Conv2d(4, 4, 3).eval(), (torch.randn(1, 4, 8, 8),))
    plain = dataclasses.replace(setup, quantize=True, rule=None)
    return attempt(control, plain).result.verdict is Verdict.INFRA_ERROR


def describe_rigs_fault(result: Result) -> str:
    return f"The rig fails on a plain convolution too, so no model is to blame.\n{result}"
