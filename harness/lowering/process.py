"""Runs a Lowering's steps in a child process, or in this one for a debugger."""

import functools
import gc
from collections.abc import Callable, Sequence
from typing import Any

import torch

from harness.isolation import Worker
from harness.lowering.backend import Backend
from harness.lowering.stages import Lowering
from harness.settings import Settings
from harness.steps import Step

_warmed: set[type[Backend]] = set()


def warm_up(backend: Backend) -> None:
    """Pays once, here, what each forked child would otherwise pay again."""
    if type(backend) not in _warmed:
        _warmed.add(type(backend))
        with torch.random.fork_rng(devices=[]):
            backend.warm_up()


def replay(lowering: Lowering, steps: Sequence[Step]) -> Any:
    """Takes steps in this process, and returns the last one's answer."""
    with torch.random.fork_rng(devices=[]):
        return [step(lowering) for step in steps][-1]


class LoweringProcess:
    def __init__(self, start: Callable[[], Lowering], settings: Settings) -> None:
        self._start = start
        self._settings = settings
        self._local: Lowering | None = None
        self._worker: Worker[tuple[Lowering, list[Step]]] | None = None
        self._log = ""
        # The steps that have changed the state.
        self.history: list[Step] = []

    @property
    def log(self) -> str:
        """What the toolchain has printed."""
        return self._log

    def take(self, step: Step) -> Any:
        answer = self.ask(step)
        self.history.append(step)
        return answer

    def ask(self, step: Step) -> Any:
        """Like `take`, for a step that changes nothing."""
        if not self._settings.isolate:
            self._local = self._local or self._start()
            return replay(self._local, [step])
        deadline = self._settings.deadline
        if self._worker is not None and self._worker.alive and step.is_plain:
            answer = self._worker.call(functools.partial(_take_sent, step), deadline)
        else:
            # A new child inherits the step's arguments. It has to catch up first.
            self.close()
            steps = [*self.history, step]
            self._worker = Worker("The lowering process", (self._start(), steps))
            self._worker.call(_tune, deadline)
            for number in range(len(steps)):
                answer = self._worker.call(functools.partial(_take_inherited, number), deadline)
        self._log = self._worker.log
        return answer

    def close(self) -> None:
        if self._worker is not None:
            self._worker.close()


def _tune(_: object) -> None:
    # OpenMP's threads do not survive a fork, and a second thread would wait for them for ever.
    torch.set_num_threads(1)
    # Tracing makes many short-lived objects, and each full collection would walk all of torch.
    gc.freeze()
    gc.set_threshold(100_000, 20, 100)


def _take_sent(step: Step, state: tuple[Lowering, list[Step]]) -> Any:
    return step(state[0])


def _take_inherited(number: int, state: tuple[Lowering, list[Step]]) -> Any:
    return state[1][number](state[0])
