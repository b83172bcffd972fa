"""What `check`, `explore` and `shrink` share: their options, and the late import of torch."""

import argparse
import dataclasses
import importlib
import math
from pathlib import Path
from typing import Any

from harness.heavy_imports import heavy_imports


def add_run_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", metavar="NAME", help="default: the first one available")
    parser.add_argument("--lab", metavar="FILE", type=Path, help="simulators and NPU settings")
    parser.add_argument("--seed", metavar="N", type=int, default=0, help="default: 0")
    parser.add_argument("--deadline", metavar="SECONDS", help="for each stage and each run")


def add_model_options(parser: argparse.ArgumentParser) -> None:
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


def minutes(text: str) -> float:
    if not 0 < (number := float(text)) < math.inf:
        raise argparse.ArgumentTypeError(f"'{text}' is not a positive number")
    return number


def count(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a positive number")
    return number


def setup_for(target: str, options: argparse.Namespace) -> Any:
    """Refuses what it can before torch is imported."""
    from harness.registry import load_target
    from harness.settings import Settings, parse_deadline

    usual = Settings()
    settings = dataclasses.replace(
        usual,
        seed=options.seed,
        devices=(options.device,) if options.device else (),
        lab=options.lab or usual.lab,
        deadline=parse_deadline(options.deadline) if options.deadline else usual.deadline,
    )
    load_target(target, settings.lab)
    setup = load("attempts").Setup(target, settings)
    if "rule" not in options:
        return setup
    return dataclasses.replace(
        setup,
        per_channel=options.per_channel,
        quantize=not options.no_quantize,
        rule=options.rule,
        on_cpu=tuple(options.on_cpu),
    )


def load(name: str) -> Any:
    with heavy_imports():
        module = importlib.import_module(f"harness.finding.{name}")
        # As in the lowering process, so that a value computed here is the one computed there.
        importlib.import_module("torch").set_num_threads(1)
    return module
