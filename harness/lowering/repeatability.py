"""Checks that a module gives the same outputs each time, as a reference must."""

import random
from typing import Any

import numpy as np
import torch

from harness.lowering.references import call_afresh
from harness.lowering.subject import Arguments
from harness.lowering.tensors import to_values
from harness.verdicts import Failure, Stage, Verdict

# A module that draws random numbers may give one output twice by chance, so it is run this often.
_RUNS_IF_IT_DRAWS = 24


def repeatable_outputs(module: torch.nn.Module, arguments: Arguments) -> list[Any]:
    """Return a module's flattened outputs, having checked that further calls give the same.

    Raises:
        Failure: An `invalid_case`, if two calls differ.
    """
    with torch.random.fork_rng(devices=[]):
        before = _generator_states()
        first = call_afresh(module, arguments)
        # Drawing is no fault in itself: some models draw a number that only training uses.
        runs = 2 if _generator_states() == before else _RUNS_IF_IT_DRAWS
        values = to_values(first)
        if any(to_values(call_afresh(module, arguments)) != values for _ in range(runs - 1)):
            message = (
                "Two eager runs of the module on the same inputs differ, so no program can be "
                "compared with it. Turn off its randomness, such as dropout with training=True, or "
                "pass the random values in as inputs. Keep any state in registered buffers"
            )
            raise Failure(Verdict.INVALID_CASE, message, stage=Stage.EAGER)
    return first[1]


def _generator_states() -> tuple[object, ...]:
    numpy_state = [np.asarray(part).tobytes() for part in np.random.get_state()]
    return torch.get_rng_state().numpy().tobytes(), numpy_state, random.getstate()
