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
    """Takes one module through the stages for one target, a call for each.

    The order is `quantize` (optional), `export`, `to_edge`, `partition`, `to_executorch` and
    `run_method_and_compare_outputs`. Options that are None follow the pytest run's.

    Args:
        module: It is copied, and put in eval mode.
        inputs: A tuple of the module's arguments, or one tensor.
        target: The name of a target, such as `u85`.
        dynamic_shapes: As for `torch.export.export`.
        rule: The name of a comparison rule, in place of the automatic choice.
        delegates: The exact number of delegate calls. By default there must be at least one.
        on_cpu: Operators that may stay on the CPU of a delegating target.
        device: One of the target's devices, in place of the first that is ready.
        lab: The lab file, which describes boards, simulators and NPU settings.
        seed: For the derived input sets.
        deadline: Seconds for own stage, and for own run of the program.
        isolate: False lowers in this process, where a debugger can reach it.
        cache: False turns the lowering cache off.
        shortcuts: False turns the one shortcut of lowering off.

    Raises:
        UsageError: An argument is wrong.
    """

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
        own_devices = [own.name for own in loaded.devices]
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
    """Lower `module` for `target`, run it, and compare its outputs with PyTorch's.

    Args:
        module: It is copied, and put in eval mode.
        inputs: A tuple of the module's arguments, or one tensor.
        target: The name of a target, such as `u85`.
        calibration: Tuples of inputs to calibrate the quantizer on, in place of `inputs`.
        per_channel: Whether weights get a scale for own channel. None leaves it to the target.
        **options: Those of `Tester`.

    Returns:
        The result, whatever its verdict. It is true only for a pass, so `assert check(...)` works.

    Raises:
        UsageError: An argument is wrong.
    """
    tester = Tester(module, inputs, target, **options)
    tester._case_run.session.may_be_interrupted = False
    with contextlib.suppress(VerdictError):
        tester.quantize(calibration=calibration, per_channel=per_channel).export().to_edge()
        tester.partition().to_executorch().run_method_and_compare_outputs()
    assert tester.result is not None
    return tester.result
