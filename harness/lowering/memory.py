"""The lowering cache: what the steps of one module on one target answered before.

It holds programs and references. A step that failed is not kept, and nor is any verdict.
"""

import os
import pickle
import platform
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from harness.cache import Store
from harness.lowering.fingerprint import OpaqueError, digest
from harness.lowering.toolchain_state import ToolchainState
from harness.steps import Step
from harness.target import Target
from harness.toolchain import toolchain
from harness.toolchain_files import package

# An editable ExecuTorch may place its parts one by one.
_ALWAYS_LOWERED_BY = (
    *("harness", "runtime", "torch", "torchao", "flatbuffers"),
    *("executorch", "executorch.exir", "executorch.backends"),
)
_TOOLCHAIN_VARIABLES = ("TORCH", "PYTORCH", "EXECUTORCH", "ET_", "FLATC", "TOSA", "ETHOS", "VELA")
# A module may be taken through the stages in several ways.
_ANSWERS_KEPT = 40


def toolchain_key(target: Target, state: ToolchainState, store: Store) -> str | None:
    """Digests all that decides a program but the module. None where that cannot be known."""
    if target.lowered_by is None or state.has_foreign_code:
        return None
    contents = [package(name).contents(store) for name in _packages(target)]
    known = [found for found in contents if found is not None]
    if len(known) < len(contents):
        return None
    read = {name for found in known for name in found.variables}
    variables = sorted(
        (name, text)
        for name, text in os.environ.items()
        if name in read or name.startswith(_TOOLCHAIN_VARIABLES)
    )
    files = [found.digest for found in known]
    # References are PyTorch's outputs on this kind of processor.
    machine = (platform.machine(), torch.backends.cpu.get_cpu_capability(), sys.version)
    versions = (toolchain(), np.__version__)
    tools = (files, state.key, versions, variables, _torch_modes())
    return digest([target.name, dict(target.settings), tools, machine])


def _torch_modes() -> list[object]:
    return [
        *(torch.get_default_dtype(), torch.is_grad_enabled(), torch.is_inference_mode_enabled()),
        *(torch.is_autocast_enabled("cpu"), torch.backends.mkldnn.enabled),
        torch.are_deterministic_algorithms_enabled(),
    ]


def _packages(target: Target) -> tuple[str, ...]:
    return (*_ALWAYS_LOWERED_BY, *(target.lowered_by or ()))


def path_key(steps: Sequence[Step]) -> str | None:
    """For the last step's answer. None if a step holds an object of the user's."""
    try:
        return digest([(step.method, dict(step.arguments)) for step in steps])
    except OpaqueError:
        return None


class Memory:
    def __init__(self, target: Target, key: str, store: Store) -> None:
        self._target = target
        self._key = key
        self._store = store
        stored = self._store.read(key)
        self._answers: dict[str, Any] = {} if stored is None else pickle.loads(stored)
        self._changed = False

    def recall(self, path: str) -> Any | None:
        return self._answers.get(path)

    def keep(self, path: str, answer: object) -> None:
        self._answers[path] = answer
        self._changed = True

    def save(self) -> None:
        # The toolchain reads some of its files late, and an edit may have come in between.
        if self._changed and all(package(name).unchanged() for name in _packages(self._target)):
            newest = dict(list(self._answers.items())[-_ANSWERS_KEPT:])
            self._store.write(self._key, pickle.dumps(newest))
        self._changed = False
