"""Tells a rig that fails on everything from a model that makes it fail."""

import dataclasses

import torch

from harness.core.verdicts import Verdict
from harness.finding.attempts import Model, Setup, attempt
from harness.results.result import Result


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
