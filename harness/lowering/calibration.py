"""Shows calibration data to the graphs that a quantizer has prepared."""

from collections.abc import Iterable, Mapping

import torch

from harness.core.verdicts import Stage
from harness.graphs.model import Example, split_arguments
from harness.graphs.tensors import cloned
from harness.lowering.blame import blaming
from harness.lowering.state import LoweringState
from harness.references.references import Buffers, call_afresh


def calibrate(
    prepared: Mapping[str, torch.nn.Module], given: Iterable[Example] | None, state: LoweringState
) -> None:
    """Run the calibration calls as one stream, and leave no state behind.

    Args:
        prepared: The graph of each method, with its observers.
        given: The user's calls, in place of the case's ordinary ones. A method that none of them
            calls is then calibrated on its ordinary calls, or failing those on its examples.
        state: It holds the case's calls.
    """
    own = [example for example in state.scenarios.examples if example.in_range]
    examples = [example for example in state.model.examples if example.in_range]
    unseen = set(prepared)
    buffers: Buffers = {}
    for calls in (given or (), own, examples):
        wanted = set(unseen)
        for call in calls:
            if call.method in wanted:
                unseen.discard(call.method)
                _observe(prepared[call.method], call, buffers, state)


def _observe(
    prepared: torch.nn.Module, call: Example, buffers: Buffers, state: LoweringState
) -> None:
    """Run a prepared graph on the state in `buffers`, which is updated."""
    owned = dict(prepared.named_buffers(remove_duplicate=False))
    initial = {name: owned[name].clone() for name in state.state_buffers if name in owned}
    positional, keywords = split_arguments(cloned(call.arguments))
    with torch.no_grad():
        try:
            for name in initial.keys() & buffers.keys():
                owned[name].copy_(buffers[name])
            prepared(*positional, **keywords)
            buffers.update({name: owned[name].clone() for name in initial})
        except Exception:
            # Data that the module itself refuses is the case's fault.
            with blaming(Stage.EAGER):
                call_afresh(state.methods[call.method].float_module, call.arguments, buffers)
            raise
        finally:
            for name, value in initial.items():
                owned[name].copy_(value)
