"""Answers a trial's steps from the lowering cache where it can, and else by lowering."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from harness.lowering.fingerprint import digest
from harness.lowering.memory import Memory, path_key, toolchain_key
from harness.lowering.process import LoweringProcess, replay
from harness.lowering.stages import Lowering
from harness.lowering.surroundings import surroundings
from harness.lowering.warming import warm_export, warm_toolchain
from harness.settings import Settings
from harness.steps import Step
from harness.target import Target
from harness.verdicts import Stage

Answer = TypeVar("Answer")


class Session:
    def __init__(
        self, target: Target, start: Callable[[bool], Lowering], settings: Settings
    ) -> None:
        self._target = target
        self._start = start
        self._settings = settings
        self._process = LoweringProcess(start, settings)
        self._memory: Memory | None = None
        self._lowering = False
        # The steps that have changed the state.
        self.history: list[Step] = []
        # What the toolchain has printed.
        self.log = ""
        self._shortcuts: set[str] = set()

    @property
    def shortcuts(self) -> tuple[str, ...]:
        """Those behind the answers so far. After a failure they were all worked out again."""
        redone = self._settings.shortcuts and not self._process.takes_shortcuts
        return () if redone else tuple(sorted(self._shortcuts))

    def note(self, shortcut: str | None) -> None:
        if shortcut is not None:
            self._shortcuts.add(shortcut)

    def begin(self) -> None:
        """Runs the module eagerly, and looks it up."""
        settings = self._settings
        # Before the key is taken, since torch's first export sets a variable that the key holds.
        warm_export()
        tools = toolchain_key(self._target) if settings.cache and settings.isolate else None
        if tools is None:
            self._load_toolchain()
        eager = Step(Stage.EAGER, "eager")
        self._compute(eager, advances=True)
        self.history.append(eager)
        if tools is None or (not self._process.is_warm and surroundings().patched):
            return
        if subject := self._compute(Step(Stage.EXPORT, "fingerprint"), advances=False):
            self._memory = Memory(self._target, digest([tools, subject, settings.shortcuts]))

    def take(self, step: Step) -> Any:
        answer = self._recall(step, functools.partial(self._lower, step, advances=True))
        self.history.append(step)
        return answer

    def ask(self, step: Step, then: Callable[[Any], Any] = lambda answer: answer) -> Any:
        """For a step that changes nothing. What `then` makes of its answer is what is cached."""
        return self._recall(step, lambda: then(self._lower(step, advances=False)))

    def artifact(self, stage: Stage) -> Any:
        """Made again in this process, since graphs cannot leave the child."""
        self._load_toolchain()
        order = list(Stage)
        steps = [step for step in self.history if order.index(step.stage) <= order.index(stage)]
        return replay(self._start(False), [*steps, Step(stage, "artifact")])

    def save(self) -> None:
        if self._memory is not None:
            self._memory.save()

    def rest(self) -> None:
        """Lets go of the child. Steps may still follow."""
        self.save()
        self._process.release()

    def _recall(self, step: Step, compute: Callable[[], Answer]) -> Answer:
        # The key knows how the module behaves on its first inputs, and not on others.
        other_inputs = step.arguments.get("inputs") is not None
        path = None if other_inputs else path_key([*self.history, step])
        if self._memory is None or path is None:
            return compute()
        answer: Answer
        if recalled := self._memory.recall(path):
            answer, self.log = recalled
            self.note("cache")
        else:
            answer = compute()
            self._memory.keep(path, (answer, self.log))
        return answer

    def _lower(self, step: Step, *, advances: bool) -> Any:
        self._load_toolchain()
        return self._compute(step, advances=advances)

    def _load_toolchain(self) -> None:
        if not self._lowering and warm_toolchain(self._target):
            self._process.close()
        self._lowering = True

    def _compute(self, step: Step, *, advances: bool) -> Any:
        answer = self._process.answer(self.history, step, advances=advances)
        self.log = self._process.log
        if self._process.is_warm:
            self.note("warm_worker")
        return answer
