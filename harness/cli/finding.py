"""What `check`, `explore` and `shrink` share: their options, and what is made of them."""

import argparse
import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.core.errors import UsageError, choices
from harness.finding.late_import import import_with_torch

if TYPE_CHECKING:
    from harness.core.settings import Settings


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
        "--layers",
        action=argparse.BooleanOptionalAction,
        help="judge each layer on its own; default: for a deep quantized network",
    )
    parser.add_argument(
        "--on-cpu",
        metavar="OPERATOR",
        action="append",
        default=[],
        help="may stay on the CPU; repeatable; `any` judges the values alone",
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


def settings_from(options: argparse.Namespace) -> "Settings":
    """Return the settings that the options of `add_run_options` give."""
    from harness.core.settings import Settings, parse_deadline

    usual = Settings()
    return dataclasses.replace(
        usual,
        seed=options.seed,
        devices=(options.device,) if options.device else (),
        lab=options.lab or usual.lab,
        deadline=parse_deadline(options.deadline) if options.deadline else usual.deadline,
    )


def setups_for(targets: Sequence[str], options: argparse.Namespace) -> list[Any]:
    """Return a setup for each of `targets`, as the command line's `options` describe it.

    Raises:
        UsageError: A target or device is unknown or not ready. torch is not yet imported then.
    """
    from harness.interfaces.registry import load_target, pick_devices
    from harness.judging.rules import rule_to_choose

    settings = settings_from(options)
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
            "rule": options.rule and rule_to_choose(options.rule).name,
            "on_cpu": tuple(options.on_cpu),
            "layers": options.layers,
        }
    return [
        import_with_torch("attempts").TargetSetup(name, settings, **chosen)
        for name in dict.fromkeys(targets)
    ]


def load_model(name: str, options: argparse.Namespace) -> Any:
    """Load the model `name`, with the data files that the command line gives."""
    models = import_with_torch("loading.models")
    dataset = vars(options).get("dataset", ())
    return models.load_model(name, options.inputs, options.calibration, options.seed, None, dataset)
