"""What `check`, `explore` and `shrink` share: their options, and the late import of torch."""

import argparse
import dataclasses
import importlib
import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness.core.errors import UsageError, choices
from harness.core.heavy_imports import heavy_imports


def add_run_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that choose the device, the lab file, the seed and the deadline."""
    parser.add_argument("--device", metavar="NAME", help="default: the first one available")
    parser.add_argument("--lab", metavar="FILE", type=Path, help="simulators and NPU settings")
    parser.add_argument("--seed", metavar="N", type=int, default=0, help="default: 0")
    parser.add_argument("--deadline", metavar="SECONDS", help="for each stage and each run")


def add_model_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that give a model's data, and say how it is quantized and judged."""
    files: dict[str, Any] = {"metavar": "FILE", "type": Path, "nargs": "+", "action": "extend"}
    parser.add_argument("--inputs", default=[], help=".npy, .npz or .pt; in order", **files)
    parser.add_argument("--calibration", default=[], help="default: the inputs", **files)
    weights = parser.add_mutually_exclusive_group()
    for flag, value in (("--per-channel", True), ("--per-tensor", False)):
        weights.add_argument(
            flag, dest="per_channel", action="store_const", const=value, help="for the weights"
        )
    weights.add_argument("--no-quantize", action="store_true", help="skip the target's quantizer")
    parser.add_argument("--rule", metavar="NAME", help="default: chosen from the graph")
    parser.add_argument(
        "--on-cpu",
        metavar="OPERATOR",
        action="append",
        default=[],
        help="may stay on the CPU; repeatable",
    )


def add_search_options(parser: argparse.ArgumentParser, minutes: int) -> None:
    """Add `--minutes`, with the default `minutes`, and `--out`."""
    parser.add_argument(
        "--minutes", metavar="N", type=duration, default=minutes, help=f"default: {minutes}"
    )
    parser.add_argument(
        "--out", metavar="DIR", type=Path, default=Path("findings"), help="default: findings"
    )


def duration(text: str) -> float:
    """Parse a positive, finite number for argparse."""
    if not 0 < (number := float(text)) < math.inf:
        raise argparse.ArgumentTypeError(f"'{text}' is not a positive number")
    return number


def count(text: str) -> int:
    """Parse a positive integer for argparse."""
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a positive number")
    return number


def setups_for(targets: Sequence[str], options: argparse.Namespace) -> list[Any]:
    """Return a setup for each of `targets`, as the command line's `options` describe it.

    Raises:
        UsageError: A target or device is unknown or not ready. torch is not yet imported then.
    """
    from harness.core.settings import Settings, parse_deadline
    from harness.interfaces.registry import load_target, pick_devices
    from harness.judging.rules import rule_named

    usual = Settings()
    settings = dataclasses.replace(
        usual,
        seed=options.seed,
        devices=(options.device,) if options.device else (),
        lab=options.lab or usual.lab,
        deadline=parse_deadline(options.deadline) if options.deadline else usual.deadline,
    )
    for name in targets:
        target = load_target(name, settings.lab)
        if not (devices := pick_devices(target, settings.devices)):
            own = [device.name for device in target.devices]
            remedy = choices(options.device, own)
            raise UsageError(f"'{name}' has no device '{options.device}'. {remedy}")
        if absent := target.missing() or devices[0].missing():
            raise UsageError(f"The target '{name}' is not ready: {absent}")
    chosen = {}
    if "rule" in options:
        chosen = {
            "per_channel": options.per_channel,
            "quantize": not options.no_quantize,
            "rule": options.rule and rule_named(options.rule).name,
            "on_cpu": tuple(options.on_cpu),
        }
    return [
        load("attempts").TargetSetup(name, settings, **chosen) for name in dict.fromkeys(targets)
    ]


def load_model(options: argparse.Namespace) -> Any:
    """Load the model that the command line names, with its data files."""
    models = load("loading.models")
    return models.load_model(options.model, options.inputs, options.calibration, options.seed)


def load(name: str) -> Any:
    """Import the module `name` of `harness.finding`, and with it torch, quietly."""
    # A model's warnings are in each failure's log. Here they would repeat for every trial.
    warnings.simplefilter("ignore")
    with heavy_imports():
        module = importlib.import_module(f"harness.finding.{name}")
        # As in the lowering process, so that a value computed here is the one computed there.
        importlib.import_module("torch").set_num_threads(1)
    return module
