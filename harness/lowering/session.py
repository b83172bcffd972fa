"""Answers a trial's steps from the lowering cache where it can, and else by lowering."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from harness.cache import lowering_store
from harness.lowering.fingerprint import digest
from harness.lowering.memory import Memory, path_key, toolchain_key
from harness.lowering.process import LoweringProcess, replay
from harness.lowering.stages import Lowering
from harness.lowering.toolchain_state import ToolchainState, toolchain_state
from harness.lowering.warming import preload_devices, warm_export, warm_toolchain
from harness.settings import Settings
from harness.steps import Step
from harness.target import Target
from harness.verdicts import Stage

Answer = TypeVar("Answer")


class Session:
    """The steps of one module on one target, each answered by the toolchain as it is now."""

    def __init__(
        self, target: Target, start: Callable[[bool], Lowering], settings: Settings
    ) -> None:
        """`start` makes a Lowering, and takes whether it may use a shortcut."""
        self._target = target
        self._start = start
        self._settings = settings
        self._process = LoweringProcess(lambda: start(self._may_take_shortcut), settings)
        self._memory: Memory | None = None
        self._state: ToolchainState | None = None
        self._lowering = False
        # False where no code of the user's runs between steps, so that none can patch anything.
        self.may_be_interrupted = True
        # The steps that have changed the state.
        self.history: list[Step] = []
        # What the toolchain has printed.
        self.log = ""
        self._shortcuts: set[str] = set()

    @property
    def shortcuts(self) -> tuple[str, ...]:
        """The savings behind the answers so far."""
        return tuple(sorted(self._shortcuts))

    def note(self, shortcut: str | None) -> None:
        if shortcut is not None:
            self._shortcuts.add(shortcut)

    def begin(self) -> None:
        """Runs the module eagerly, exports it, and looks it up."""
        settings = self._settings
        # Before the key is taken, since torch's first export sets a variable that the key holds.
        warm_export()
        store = tools = None
        if settings.isolate:
            self._state = toolchain_state(self._target.lowered_by or ())
            preload_devices(self._target)
            if settings.cache and (store := lowering_store()):
                tools = toolchain_key(self._target, self._state, store)
        if tools is None:
            self._load_toolchain()
        steps = [Step(Stage.EAGER, "eager"), Step(Stage.EXPORT, "first_export")]
        for number, step in enumerate(steps):
            self._process.answer(steps[:number], step, advances=True)
        self.history += steps
        if store is None or tools is None:
            return
        if subject := self._compute(Step(Stage.EXPORT, "fingerprint"), advances=False):
            self._memory = Memory(self._target, digest([tools, subject, settings.shortcuts]), store)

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
        self._process.close()

    @property
    def _may_take_shortcut(self) -> bool:
        return self._settings.shortcuts and self._state is not None and self._state.is_untouched

    def _follow_toolchain(self) -> None:
        """Starts again without the cache if the toolchain has changed since the last step."""
        if self._state is None or not self.may_be_interrupted:
            return
        if (state := toolchain_state()) == self._state:
            return
        self._state, self._memory = state, None
        if all(step.stage is not Stage.TO_EXECUTORCH for step in self.history):
            self._shortcuts.clear()
            self._process.close()

    def _recall(self, step: Step, compute: Callable[[], Answer]) -> Answer:
        self._follow_toolchain()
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
        return answer
