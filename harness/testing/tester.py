"""The Tester, which takes a module through the stages one by one, and `check`, which takes all."""

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch

from harness.core.errors import UsageError, choices
from harness.core.settings import parse_deadline
from harness.graphs.model import Call, Example, ModelUnderTest
from harness.interfaces.registry import load_target
from harness.interfaces.target import DYNAMIC_SHAPES
from harness.judging.bundle import FORWARD
from harness.judging.requirements import Requirements
from harness.references.references import copy_module
from harness.results.exceptions import VerdictError
from harness.results.recording import current_recorder
from harness.results.result import Result
from harness.testing.accuracy import Dataset, Metric, top1_agreement
from harness.testing.arguments import Methods, as_patterns
from harness.testing.case_run import CaseRun
from harness.testing.chain import Chain


class Tester(Chain):
    """Takes one module through the stages for one target, a call for each.

    The order is `quantize` (optional), `export`, `to_edge`, `partition`, `to_executorch` and
    `run_method_and_compare_outputs`. Options that are None follow the pytest run's.

    Args:
        module: It is copied, and put in eval mode.
        inputs: A tuple of the module's arguments, one tensor, or a dict of keyword arguments.
        target: The name of a target, such as `u85`.
        methods: Further methods of the module to put in the program, each with example inputs.
        calls: One scenario to calibrate on and to run, in place of sets derived from the inputs.
        dynamic_shapes: As for `torch.export.export`. With `methods`, it may be a dict by method.
        strict: As for `torch.export.export`. Some modules with a cache object need it.
        quantized_io: Whether the program takes and returns integers, as firmware uses them.
        data_file: Whether the weights go to a .ptd file beside the program.
        layers: Whether to judge each layer on the inputs that the device itself gave it. None does
            so for a deep quantized network, and to name the layer behind any mismatch.
        dataset: Held-out samples for the result's `accuracy`. Each is inputs, or inputs followed by
            a label. They are read once, and never held in memory together.
        metric: Scores one output against its label, or else against the float model's output. The
            default is top-1 agreement.
        rule: The name of a comparison rule, in place of the automatic choice.
        delegates: The exact number of delegate calls. By default there must be at least one.
        on_cpu: Operators that may stay on the CPU of a delegating target. The string `any` lets
            all of them stay, so that the values alone are judged.
        device: One of the target's devices, in place of the first that is ready.
        lab: The lab file, which describes boards, simulators and NPU settings.
        seed: For the derived input sets.
        deadline: Seconds for each stage, and for each run of the program.
        isolate: False lowers in this process, where a debugger can reach it.
        cache: False turns the lowering cache off.
        shortcuts: False turns the one shortcut of lowering off.

    Raises:
        UsageError: An argument is wrong.
    """

    # pytest would otherwise try to collect a class with this name.
    __test__ = False
    _copies_module = True

    def __init__(
        self,
        module: torch.nn.Module,
        inputs: Any,
        target: str = "cpu",
        *,
        methods: Mapping[str, Any] | None = None,
        calls: Iterable[Call] | None = None,
        dynamic_shapes: Any = None,
        strict: bool = False,
        quantized_io: bool = False,
        data_file: bool = False,
        layers: bool | None = None,
        dataset: Iterable[Any] | None = None,
        metric: Metric | None = None,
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
        if not isinstance(dataset, Iterable | None) and not hasattr(dataset, "__getitem__"):
            raise UsageError(
                f"dataset must give samples one by one, as a list does, not {dataset!r}"
            )
        if metric is not None and (dataset is None or not callable(metric)):
            raise UsageError(
                "metric must be a function of an output and its target, with a dataset"
            )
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
        own_devices = [known.name for known in loaded.devices]
        if device is not None and device not in own_devices:
            raise UsageError(f"'{target}' has no device '{device}'. {choices(device, own_devices)}")

        own = Methods.of(module, inputs, {} if methods is None else methods)
        examples = tuple(Example("given", first, True, name) for name, first in own.first.items())
        scenario = () if calls is None else own.scenario(calls, in_range=True)
        shapes = {FORWARD: dynamic_shapes}
        if methods and isinstance(dynamic_shapes, dict) and {*dynamic_shapes} <= {*own.first}:
            shapes = dict(dynamic_shapes)
        # Stages may be made again later, and must not see changes to the module since. One that
        # cannot be copied fails the first stage, with a verdict.
        with contextlib.suppress(Exception):
            module = copy_module(module, share_parameters=not self._copies_module)
        model = ModelUnderTest(
            module, examples, shapes.pop(FORWARD, None), True, scenario, shapes, strict
        )
        needs = (DYNAMIC_SHAPES,) if dynamic_shapes else ()
        is_any = on_cpu == "any"
        patterns = () if is_any else tuple(as_patterns(on_cpu))
        requirements = Requirements(rule, delegates, patterns, is_any, needs, layers)
        identity = recorder.identify(type(module).__name__, target)
        case_run = CaseRun(loaded, lambda: model, identity, requirements, settings)
        if dataset is not None:
            case_run.dataset = Dataset(dataset, metric or top1_agreement, own)
        super().__init__(case_run, own, quantized_io=quantized_io, data_file=data_file)


class _TesterOfCheck(Tester):
    """Shares the module's parameters, since their owner cannot change them before `check` ends."""

    _copies_module = False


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
        inputs: A tuple of the module's arguments, one tensor, or a dict of keyword arguments.
        target: The name of a target, such as `u85`.
        calibration: Inputs or Calls to calibrate the quantizer on, in place of `inputs`.
        per_channel: Whether weights get a scale for each channel. None leaves it to the target.
        **options: Those of `Tester`, such as `methods`, `calls`, `layers` and `dataset`.

    Returns:
        The result, whatever its verdict. It is true only for a pass, so `assert check(...)` works.

    Raises:
        UsageError: An argument is wrong.
    """
    tester = _TesterOfCheck(module, inputs, target, **options)
    tester._case_run.session.may_be_interrupted = False
    with contextlib.suppress(VerdictError):
        tester.quantize(calibration=calibration, per_channel=per_channel).export().to_edge()
        tester.partition().to_executorch().run_method_and_compare_outputs()
    assert tester.result is not None
    return tester.result
