"""Runs steps in a child process, so that an abort or a hang costs one case and no more."""

import ctypes
import functools
import gc
import pickle
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from tqdm import tqdm

from harness.core.isolation import Worker
from harness.core.large_data import release_large_blocks_when_freed
from harness.core.settings import Settings
from harness.lowering.cache import steps_key
from harness.lowering.stages import Answer, Step
from harness.lowering.state import LoweringState

# What a child inherits: the state, and the steps that were known when it was forked.
_Inherited = tuple[LoweringState, Sequence[Step[Any]]]


def run_here(state: LoweringState, history: Sequence[Step[Any]], step: Step[Answer]) -> Answer:
    """Run `history` and then `step` in this process, leaving its random numbers as they were."""
    with torch.random.fork_rng(devices=[]):
        for earlier in history:
            earlier(state)
        return step(state)


class LoweringProcess:
    """One case's child process. No other case shares it, and a step that fails is not retried.

    The child may be behind the session: the cache may have answered some stages, or an earlier
    child may have been closed. It then catches up first. A step that holds one of the user's
    objects, which need not pickle, gets a new child that inherits it.
    """

    def __init__(self, new_state: Callable[[], LoweringState], settings: Settings) -> None:
        self._new_state = new_state
        self._settings = settings
        self._local_state: LoweringState | None = None
        self._worker: Worker[_Inherited] | None = None
        # How many steps of the history the child has been through.
        self.stages_run = 0
        # What the toolchain has printed.
        self.log = ""

    def run(self, history: Sequence[Step[Any]], step: Step[Answer], *, is_stage: bool) -> Answer:
        """Return the answer of `step`, after `history`. `is_stage` says whether it joins them.

        Raises:
            Failure: A step failed, or the child died or overran its deadline.
        """
        if not self._settings.isolate:
            self._local_state = self._local_state or self._new_state()
            return run_here(self._local_state, [], step)
        steps = [*history, step]
        actions: list[Callable[[_Inherited], Any]]
        if self._worker is not None and steps_key(steps[self.stages_run :]) is not None:
            # A pipe's own pickler would move tensors through shared memory.
            sent = [pickle.dumps(pending) for pending in steps[self.stages_run :]]
            actions = [functools.partial(_run_sent, pending) for pending in sent]
        else:
            self.close()
            self._worker = Worker("The lowering process", (self._new_state(), steps))
            actions = [_tune, *(functools.partial(_run_inherited, n) for n in range(len(steps)))]
        answer: Answer
        for action in actions:
            answer = self._worker.call(action, self._settings.deadline)
        self.log = self._worker.log
        self.stages_run = len(steps) if is_stage else len(history)
        return answer

    def close(self) -> None:
        """End the child. A later step starts another."""
        if self._worker is not None:
            self._worker.close()
        self._worker, self.stages_run = None, 0


def _tune(inherited: _Inherited) -> None:
    inherited[0].is_forked = True
    # OpenMP's threads do not survive a fork, and a second thread would wait for them for ever.
    torch.set_num_threads(1)
    release_large_blocks_when_freed()
    # torch.fx takes tqdm's lock, which forks share. A child that is killed would keep it.
    tqdm.set_lock(threading.RLock())
    # Tracing makes many short-lived objects, and each full collection would walk all of torch.
    gc.freeze()
    gc.set_threshold(100_000, 20, 100)


def _run_sent(step: bytes, inherited: _Inherited) -> Any:
    return _run(pickle.loads(step), inherited[0])


def _run_inherited(number: int, inherited: _Inherited) -> Any:
    state, steps = inherited
    return _run(steps[number], state)


def _run(step: Step[Answer], state: LoweringState) -> Answer:
    answer = step(state)
    # glibc keeps the memory of freed tensors, which after a large model's stage is gigabytes.
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
    return answer
