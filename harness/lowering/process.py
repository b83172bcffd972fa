"""Runs a Lowering's steps in a child process, or in this one for a debugger."""

import functools
import gc
import pickle
import threading
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from harness.isolation import Worker
from harness.lowering.memory import path_key
from harness.lowering.portable import pack
from harness.lowering.stages import Lowering
from harness.lowering.surroundings import Surroundings, surroundings
from harness.settings import Settings
from harness.steps import Step
from harness.verdicts import Failure, Verdict

_NAME = "The lowering process"
# The toolchain's own caches grow with each case.
_CASES_FOR_A_WORKER = 100
# For each thread, since a child dies with the thread that forked it.
_idle = threading.local()


@dataclass
class _Desk:
    """What a child is working on."""

    lowering: Lowering | None = None
    inherited: Sequence[Step] = field(default_factory=list)


class _WarmWorker(Worker[_Desk]):
    """Takes one case after another, and so pays for its fork and its first calls only once."""

    def __init__(self, around: Surroundings) -> None:
        super().__init__(_NAME, _Desk(), keeps_files=False)
        self.around = around
        self.cases = 0


def replay(lowering: Lowering, steps: Sequence[Step]) -> Any:
    """Takes steps in this process, and returns the last one's answer."""
    with torch.random.fork_rng(devices=[]):
        return [step(lowering) for step in steps][-1]


class LoweringProcess:
    def __init__(self, start: Callable[[bool], Lowering], settings: Settings) -> None:
        """`start` takes whether shortcuts are allowed."""
        self._start = start
        self._settings = settings
        self._local: Lowering | None = None
        self._worker: Worker[_Desk] | None = None
        self.takes_shortcuts = settings.shortcuts and settings.isolate
        # How many steps of the history the worker has taken.
        self._taken = 0
        # What the toolchain has printed.
        self.log = ""

    @property
    def is_warm(self) -> bool:
        return isinstance(self._worker, _WarmWorker)

    def answer(self, history: Sequence[Step], step: Step, *, advances: bool) -> Any:
        """Catches up with `history` first. `advances` says whether the step joins it."""
        if not self._settings.isolate:
            self._local = self._local or self._start(False)
            return replay(self._local, [step])
        try:
            answer = self._answer_in_child(history, step)
        except Failure as failure:
            if not self.takes_shortcuts or failure.verdict.is_skip:
                raise
            self.close()
            if failure.verdict is Verdict.TIMEOUT:
                raise
            # Neither a shortcut nor an earlier case may be what fails this one.
            self.takes_shortcuts = False
            answer = self._answer_in_child(history, step)
        self._taken = len(history) + advances
        return answer

    def release(self) -> None:
        """A later step has to catch up again."""
        worker = self._worker
        if isinstance(worker, _WarmWorker) and worker.cases < _CASES_FOR_A_WORKER:
            _idle.worker, self._worker = worker, None
        self.close()

    def close(self) -> None:
        if self._worker is not None:
            self._worker.close()
        self._worker = None

    def _answer_in_child(self, history: Sequence[Step], step: Step) -> Any:
        steps = [*history, step]
        has_child = self._worker is not None and self._worker.alive
        if has_child and path_key(steps[self._taken :]) is not None:
            actions = [_sent(each) for each in steps[self._taken :]]
        elif self._borrow(steps):
            actions = [_sent(each) for each in steps]
        else:
            # A new child inherits the user's objects, which need not pickle.
            self._worker = Worker(_NAME, _Desk(self._start(self.takes_shortcuts), steps))
            actions = [_tune, *(functools.partial(_take_inherited, n) for n in range(len(steps)))]
        assert self._worker is not None
        answers = [self._worker.call(action, self._settings.deadline) for action in actions]
        self.log = self._worker.log
        return answers[-1]

    def _borrow(self, steps: Sequence[Step]) -> bool:
        self.release()
        # A shortcut might go round the very function that has been replaced.
        if not self.takes_shortcuts or (around := surroundings()).patched:
            self.takes_shortcuts = False
            return False
        if path_key(steps) is None or (packed := pack(self._start(True))) is None:
            return False
        worker = vars(_idle).pop("worker", None)
        if worker is None or worker.around is not around or not worker.alive:
            worker = _WarmWorker(around)
        self._worker = worker
        worker.cases += 1
        worker.forget_log()
        worker.call(functools.partial(_unpack, packed, worker.cases), self._settings.deadline)
        return True


def _tune(_: object) -> None:
    # OpenMP's threads do not survive a fork, and a second thread would wait for them for ever.
    torch.set_num_threads(1)
    # Tracing makes many short-lived objects, and each full collection would walk all of torch.
    gc.freeze()
    gc.set_threshold(100_000, 20, 100)


def _unpack(packed: bytes, number: int, desk: _Desk) -> None:
    desk.lowering = None
    if number > 1:
        gc.collect()
    _tune(desk)
    # Each case's log gets the warnings that are given only once.
    warnings.simplefilter("default")
    desk.lowering = pickle.loads(packed)


def _sent(step: Step) -> Callable[[_Desk], Any]:
    # A pipe's own pickler would move tensors through shared memory.
    return functools.partial(_take_sent, pickle.dumps(step))


def _take_sent(step: bytes, desk: _Desk) -> Any:
    return pickle.loads(step)(desk.lowering)


def _take_inherited(number: int, desk: _Desk) -> Any:
    return desk.inherited[number](desk.lowering)
