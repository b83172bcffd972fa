"""Checks that a module gives the same outputs each time, as a reference must."""

import random
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram

from harness.core.verdicts import Failure, Stage, Verdict
from harness.graphs.fx import calls, operator_name
from harness.graphs.model import Arguments
from harness.graphs.tensors import leaves, to_value
from harness.references.references import Buffers, call_afresh
from harness.references.traced import named_arguments

# A module that draws random numbers may give one output twice by chance, so it is run this often.
_RUNS_IF_IT_DRAWS = 24
# An operator such as dropout or attention draws nothing if one of these arguments is zero or false.
_SWITCHES = ("train", "training", "p", "dropout", "dropout_p")
_REMEDY = (
    "Turn off its randomness, such as dropout with training=True, or pass the random values in as "
    "inputs"
)


def repeatable_outputs(
    module: torch.nn.Module, arguments: Arguments, state: Buffers | None = None
) -> list[Any]:
    """Return a module's flattened outputs, having checked that further calls give the same.

    Every call starts from `state`, which is then updated as `call_afresh` does it.

    Raises:
        Failure: An `invalid_case`, if two calls differ.
    """
    with torch.random.fork_rng(devices=[]):
        before = _generator_states()
        initial = dict(state or {})
        first = call_afresh(module, arguments, state)
        # Drawing is no fault in itself: some models draw a number that only training uses.
        runs = 2 if _generator_states() == before else _RUNS_IF_IT_DRAWS
        again = (call_afresh(module, arguments, dict(initial) or None) for _ in range(runs - 1))
        if not all(_is_same(first, outputs) for outputs in again):
            message = (
                "Two eager runs of the module on the same inputs differ, so no program can be "
                f"compared with it. {_REMEDY}. Keep any state in registered buffers"
            )
            raise Failure(Verdict.INVALID_CASE, message, stage=Stage.EAGER)
    return first[1]


def require_no_random_operator(exported: ExportedProgram) -> None:
    """Refuse a graph that uses random numbers, even if a seed made the module's runs agree.

    Raises:
        Failure: An `invalid_case` that names the operator.
    """
    for node in calls(exported.graph_module):
        if node.users and torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
            given = named_arguments(node)
            if all(given.get(switch, True) for switch in _SWITCHES):
                message = (
                    f"The module draws random numbers with {operator_name(node.target)}, and a "
                    f"device would draw others. {_REMEDY}"
                )
                raise Failure(Verdict.INVALID_CASE, message, stage=Stage.EAGER)


def _is_same(first: object, second: object) -> bool:
    """Compare bit for bit, with copies of only one pair of tensors at a time."""
    left, right = leaves(first), leaves(second)
    return len(left) == len(right) and all(
        to_value(one) == to_value(other) for one, other in zip(left, right, strict=True)
    )


def _generator_states() -> tuple[object, ...]:
    numpy_state = [np.asarray(part).tobytes() for part in np.random.get_state()]
    return torch.get_rng_state().numpy().tobytes(), numpy_state, random.getstate()
