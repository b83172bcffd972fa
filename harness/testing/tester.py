"""The Tester, which takes a module through the stages one by one, and `check`, which takes all."""

import contextlib
import dataclasses
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from harness.core.errors import UsageError, choices
from harness.core.settings import parse_deadline
from harness.graphs.model import Example, ModelUnderTest
from harness.interfaces.registry import load_target
from harness.interfaces.target import DYNAMIC_SHAPES
from harness.judging.requirements import Requirements
from harness.references.references import copy_module
from harness.results.exceptions import VerdictError
from harness.results.recording import current_recorder
from harness.results.result import Result
from harness.testing.case_run import CaseRun
from harness.testing.chain import Chain, as_arguments, as_patterns


class Tester(Chain):
    """A chain of stages for one module on one target. docs/tester.md describes the arguments."""

    # pytest would otherwise try to collect a class with this name.
    __test__ = False

    def __init__(
        self,
        module: torch.nn.Module,
        inputs: Any,
        target: str = "cpu",
        *,
        dynamic_shapes: Any = None,
        rule: str | None = None,
        delegates: int | None = None,
        on_cpu: Iterable[Any] = (),
        device: str | None = None,
        lab: str | os.PathLike[str] | None = None,
        seed: int | None = None,
        deadline: float | None = None,
        isolate: bool | None = None,
        cache: bool | None = None,
        shortcuts: bool | None = None,
    ) -> None:
        if not isinstance(module, torch.nn.Module):
            raise UsageError(f"The module must be an instance of torch.nn.Module, not {module!r}")
        recorder = current_recorder()
        given: dict[str, Any] = {
            "devices": None if device is None else (device,),
            "lab": None if lab is None else Path(lab),
            "seed": seed,
            "deadline": None if deadline is None else parse_deadline(str(deadline)),
            "isolate": isolate,
            "cache": cache,
            "shortcuts": shortcuts,
        }
        chosen = {name: value for name, value in given.items() if value is not None}
        settings = dataclasses.replace(recorder.settings, **chosen)
        loaded = load_target(target, settings.lab)
        own_devices = [each.name for each in loaded.devices]
        if device is not None and device not in own_devices:
            raise UsageError(f"'{target}' has no device '{device}'. {choices(device, own_devices)}")

        example = Example("given", as_arguments(inputs), in_range=True)
        # Stages may be made again later, and must not see changes to the module since. One that
        # cannot be copied fails the first stage, with a verdict.
        with contextlib.suppress(Exception):
            module = copy_module(module)
        model = ModelUnderTest(module, (example,), dynamic_shapes, derive=True)
        needs = (DYNAMIC_SHAPES,) if dynamic_shapes else ()
        requirements = Requirements(rule, delegates, tuple(as_patterns(on_cpu)), needs)
        identity = recorder.identify(type(module).__name__, target)
        super().__init__(CaseRun(loaded, lambda: model, identity, requirements, settings))


def check(
    module: torch.nn.Module,
    inputs: Any,
    target: str = "cpu",
    *,
    calibration: Iterable[Any] | None = None,
    per_channel: bool | None = None,
    **options: Any,
) -> Result:
    """Lowers `module` for `target`, runs it, and compares its outputs with PyTorch's.

    `options` are the Tester's. The result is true only for a pass, so `assert check(...)` works.
    No verdict is raised.
    """
    tester = Tester(module, inputs, target, **options)
    tester._case_run.session.may_be_interrupted = False
    with contextlib.suppress(VerdictError):
        tester.quantize(calibration=calibration, per_channel=per_channel).export().to_edge()
        tester.partition().to_executorch().run_method_and_compare_outputs()
    assert tester.result is not None
    return tester.result
