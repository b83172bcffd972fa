"""Runs a Lowering's steps in a child process, or in this one for a debugger."""

import functools
import gc
import pickle
from collections.abc import Callable, Sequence
from typing import Any

import torch

from harness.isolation import Worker
from harness.lowering.memory import path_key
from harness.lowering.stages import Lowering
from harness.settings import Settings
from harness.steps import Step

# What a child inherits: the lowering, and the steps known when it was forked.
_Inherited = tuple[Lowering, Sequence[Step]]


def replay(lowering: Lowering, steps: Sequence[Step]) -> Any:
    """Takes steps in this process, and returns the last one's answer."""
    with torch.random.fork_rng(devices=[]):
        return [step(lowering) for step in steps][-1]


class LoweringProcess:
    """One case's child process. No other case shares it, and a step that fails is not retried."""

    def __init__(self, start: Callable[[], Lowering], settings: Settings) -> None:
        self._start = start
        self._settings = settings
        self._local: Lowering | None = None
        self._worker: Worker[_Inherited] | None = None
        # How many steps of the history the worker has taken.
        self._taken = 0
        # What the toolchain has printed.
        self.log = ""

    def answer(self, history: Sequence[Step], step: Step, *, advances: bool) -> Any:
        """Catches up with `history`, then takes `step`. `advances` says whether it joins them."""
        if not self._settings.isolate:
            self._local = self._local or self._start()
            return replay(self._local, [step])
        steps = [*history, step]
        actions: list[Callable[[_Inherited], Any]]
        if self._worker is not None and path_key(steps[self._taken :]) is not None:
            # A pipe's own pickler would move tensors through shared memory.
            sent = [pickle.dumps(pending) for pending in steps[self._taken :]]
            actions = [functools.partial(_take_sent, pending) for pending in sent]
        else:
            # A new child inherits the user's objects, which need not pickle.
            self.close()
            self._worker = Worker("The lowering process", (self._start(), steps))
            actions = [_tune, *(functools.partial(_take_inherited, n) for n in range(len(steps)))]
        answers = [self._worker.call(action, self._settings.deadline) for action in actions]
        self.log = self._worker.log
        self._taken = len(history) + advances
        return answers[-1]

    def close(self) -> None:
        """Ends the child. A later step starts another, which has to catch up."""
        if self._worker is not None:
            self._worker.close()
        self._worker = None


def _tune(_: object) -> None:
    # OpenMP's threads do not survive a fork, and a second thread would wait for them for ever.
    torch.set_num_threads(1)
    # Tracing makes many short-lived objects, and each full collection would walk all of torch.
    gc.freeze()
    gc.set_threshold(100_000, 20, 100)


def _take_sent(step: bytes, inherited: _Inherited) -> Any:
    return pickle.loads(step)(inherited[0])


def _take_inherited(number: int, inherited: _Inherited) -> Any:
    lowering, steps = inherited
    return steps[number](lowering)
