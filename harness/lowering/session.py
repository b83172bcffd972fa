"""Runs one case's stages, from the lowering cache where it can and else in a child process."""

from collections.abc import Callable
from typing import Any, TypeVar

from harness.core.cache import lowering_store
from harness.core.settings import Settings
from harness.core.verdicts import Stage
from harness.interfaces.target import Target
from harness.lowering.cache import LoweringCache, steps_key, toolchain_key
from harness.lowering.fingerprint import digest
from harness.lowering.preload import preload_devices, preload_toolchain
from harness.lowering.process import LoweringProcess, run_here
from harness.lowering.queries import ComputeReferences, DigestModel, GetArtifact
from harness.lowering.stages import Answer, EagerOutcome, RunEager, Step
from harness.lowering.state import LoweringState
from harness.lowering.toolchain_state import ToolchainState, toolchain_state

Derived = TypeVar("Derived")


class Session:
    """The stages of one module on one target.

    `history` is the only record of progress. Everything else can be made again from it: a cached
    answer is looked up by the history that led to it, and a child process that is behind, or new,
    runs the history first. So the session may drop the cache or the child at any time, and it does
    so whenever the toolchain changes in memory between two steps.

    Args:
        target: What the module is lowered for.
        new_state: Makes an empty state. It takes whether the shortcut is allowed.
        settings: Whether to use a child process, the cache and the shortcut.
    """

    def __init__(
        self, target: Target, new_state: Callable[[bool], LoweringState], settings: Settings
    ) -> None:
        self._target = target
        self._new_state = new_state
        self._settings = settings
        self._process = LoweringProcess(lambda: new_state(self._allows_shortcut), settings)
        self._cache: LoweringCache | None = None
        self._toolchain: ToolchainState | None = None
        self._is_preloaded = False
        # False where no code of the user's runs between steps, so that none can patch anything.
        self.may_be_interrupted = True
        self.history: list[Step[Any]] = []
        # What the toolchain has printed.
        self.log = ""
        # The savings behind the answers so far.
        self.shortcuts: set[str] = set()

    def begin(self) -> EagerOutcome:
        """Run and export the module, and look it up in the cache. Raises Failure."""
        settings = self._settings
        store = tools = None
        if settings.isolate:
            self._toolchain = toolchain_state(self._target.lowered_by or ())
            preload_devices(self._target)
            if settings.cache and (store := lowering_store()):
                tools = toolchain_key(self._target, self._toolchain)
        if tools is None:
            self._preload()
        outcome = self._compute(RunEager(), is_stage=True)
        self.history.append(RunEager())
        if store and tools and (model := self._compute(DigestModel(), is_stage=False)):
            key = digest([tools, model, settings.shortcuts])
            self._cache = LoweringCache(self._target, key, store)
        return outcome

    def run_stage(self, step: Step[Answer]) -> Answer:
        """Run a stage, add it to the history, and return its answer. Raises Failure."""
        answer = self._cached(step, lambda: self._lower(step, is_stage=True))
        self.history.append(step)
        return answer

    def query(self, step: Step[Answer], derive: Callable[[Answer], Derived]) -> Derived:
        """Run a query, and return what `derive` makes of its answer. That is what is cached."""
        return self._cached(step, lambda: derive(self._lower(step, is_stage=False)))

    def query_afresh(self, step: Step[Answer]) -> Answer:
        """Run a query whose answer is not to be cached."""
        self._follow_toolchain()
        return self._lower(step, is_stage=False)

    def query_model(self, step: Step[Answer], *, cached: bool = False) -> Answer:
        """Run a query that needs no stage from `export` on, so that no child repeats those."""

        def compute() -> Answer:
            self._preload()
            if steps_key([step]) is None:
                # The user's objects need a new child in any case, and it finds them unused.
                self._process.close()
            needed = len(self.history) - len(self.stages_from_export)
            done = self.history[: max(self._process.stages_run, needed)]
            return self._process.run(done, step, is_stage=False)

        return self._cached(step, compute) if cached else compute()

    @property
    def stages_from_export(self) -> tuple[Step[Any], ...]:
        """The stages that have made a program of the module, once it was quantized."""
        before = (Stage.EAGER, Stage.QUANTIZE)
        return tuple(step for step in self.history if step.stage not in before)

    def artifact(self, stage: Stage) -> Any:
        """Return what `stage` made. It is made again here, since graphs cannot leave the child."""
        self._preload()
        order = list(Stage)
        steps = [step for step in self.history if order.index(step.stage) <= order.index(stage)]
        return run_here(self._new_state(False), steps, GetArtifact(stage))

    def save_cache(self) -> None:
        """Write the answers so far to the cache."""
        if self._cache is not None:
            self._cache.save()

    def release_worker(self) -> None:
        """Save the cache and end the child. Steps may still follow."""
        self.save_cache()
        self._process.close()

    @property
    def _allows_shortcut(self) -> bool:
        is_untouched = self._toolchain is not None and self._toolchain.is_untouched
        return self._settings.shortcuts and is_untouched

    def _follow_toolchain(self) -> None:
        """Start again without the cache if the toolchain has changed since the last step."""
        if self._toolchain is None or not self.may_be_interrupted:
            return
        if (toolchain := toolchain_state()) == self._toolchain:
            return
        self._toolchain, self._cache = toolchain, None
        if self.history[-1].stage is not Stage.TO_EXECUTORCH:
            self.shortcuts.clear()
            self._process.close()

    def _cached(self, step: Step[Any], compute: Callable[[], Answer]) -> Answer:
        self._follow_toolchain()
        if self._cache is None or (key := self._key(step)) is None:
            return compute()
        answer: Answer
        if entry := self._cache.get(key):
            answer, self.log = entry
            self.shortcuts.add("cache")
        else:
            answer = compute()
            self._cache.put(key, (answer, self.log))
        return answer

    def _key(self, step: Step[Any]) -> str | None:
        if not isinstance(step, ComputeReferences) or step.given is None:
            return steps_key([*self.history, step])
        # The cache knows how the module behaves on its own calls, and not on these.
        done = self.history[: max(self._process.stages_run, 1)]
        behaviour = self._process.run(done, DigestModel(step.given), is_stage=False)
        stages = steps_key(self.history)
        return behaviour and stages and digest([stages, behaviour])

    def _lower(self, step: Step[Answer], *, is_stage: bool) -> Answer:
        self._preload()
        return self._compute(step, is_stage=is_stage)

    def _preload(self) -> None:
        if not self._is_preloaded and preload_toolchain(self._target):
            self._process.close()
        self._is_preloaded = True

    def _compute(self, step: Step[Answer], *, is_stage: bool) -> Answer:
        answer = self._process.run(self.history, step, is_stage=is_stage)
        self.log = self._process.log
        return answer
