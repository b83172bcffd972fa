"""Notices when any of a great many objects comes to hold other objects than it did.

Asking an object what it holds writes to reference counts, and after each fork the first write to
a page is a fault. So where an object's own bytes show every change, only those bytes are read.
They merely pick the objects that are then asked.
"""

import ctypes
import gc
import operator
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from harness.core.values import Array

_WORD = ctypes.sizeof(ctypes.c_size_t)
# These point to all that they hold from within their own bytes.
_SELF_CONTAINED = (
    *(types.FunctionType, types.MethodType, types.CellType),
    *(staticmethod, classmethod, property),
    # Until Python 3.13, every change to a dict counts up a version within it.
    *([dict] if sys.version_info < (3, 13) else []),
)
# The part that every class has, even one written in C. It points to the class's bases.
_CLASS_WORDS = 48
# So many other objects are asked at a time, which keeps what they hold in the processor's cache.
_BATCH = 256

# Takes an object that has changed, what it held, and what it holds now.
IsHarmless = Callable[[Any, list[object], list[object]], bool]


class ChangeDetector:
    """Remembers what each of `objects` holds, by identity, and keeps all of that alive.

    A dict holds its keys and then its values. Any other object holds what the garbage collector
    sees in it, so a class or an instance holds its dict, and not that dict's entries.
    """

    def __init__(self, objects: Iterable[object]) -> None:
        self._objects = sorted(objects, key=id)
        self._held = list(map(_held_by, self._objects))
        counts = np.fromiter(map(_telling_words, map(type, self._objects)), np.intp)
        self._owners = np.repeat(np.arange(len(counts)), counts)
        # The first word of each object is its reference count.
        firsts = np.fromiter(map(id, self._objects), np.uintp).astype(np.intp) // _WORD + 1
        self._positions = (firsts - counts.cumsum() + counts)[self._owners]
        self._positions += np.arange(len(self._owners))
        self._words = _read_words(self._positions)
        others = np.flatnonzero(counts == 0).tolist()
        self._batches = [
            _Batch(others[n : n + _BATCH], self._objects) for n in range(0, len(others), _BATCH)
        ]

    def has_changed(self, is_harmless: IsHarmless = lambda *_: False) -> bool:
        """Say whether any object holds something else, in a way that `is_harmless` refuses."""
        words = _read_words(self._positions)
        suspects = set(self._owners[words != self._words].tolist())
        batches = [batch for batch in self._batches if not are_identical(batch.read(), batch.held)]
        changed = {}
        for number in suspects.union(*(batch.numbers for batch in batches)):
            before, now = self._held[number], _held_by(self._objects[number])
            if not are_identical(before, now):
                if not is_harmless(self._objects[number], before, now):
                    return True
                changed[number] = now
        self._words = words
        for number, now in changed.items():
            self._held[number] = now
        for batch in batches:
            batch.held = batch.read()
        return False


class _Batch:
    """Those of `objects` that have the given `numbers`, and all that they held, in one list."""

    def __init__(self, numbers: list[int], objects: list[Any]) -> None:
        self.numbers = numbers
        own = [objects[number] for number in numbers]
        self._dicts = [value for value in own if issubclass(type(value), dict)]
        # With a mark after each, so that an item cannot move to the next object unseen.
        mark = (object(),)
        self._marked = [part for value in own for part in (value, mark)]
        self.held = self.read()

    def read(self) -> list[object]:
        held = gc.get_referents(*self._marked)
        for table in self._dicts:
            held += dict.keys(table)
        return held


def are_identical(first: Sequence[object], second: Sequence[object]) -> bool:
    """Say whether two sequences hold the very same objects."""
    return len(first) == len(second) and all(map(operator.is_, first, second))


def entries(held: list[Any]) -> Iterator[tuple[Any, Any]]:
    """Return the keys and values in `held`, which is what a dict holds, as pairs."""
    return zip(held, held[len(held) // 2 :], strict=False)


def _held_by(value: Any) -> list[object]:
    if issubclass(type(value), dict):
        # The collector leaves out keys that are text.
        return [*dict.keys(value), *dict.values(value)]
    return gc.get_referents(value)


def _telling_words(kind: type) -> int:
    """Return how many words of an object of this `kind` show its every change, or else 0."""
    if kind in _SELF_CONTAINED:
        return kind.__basicsize__ // _WORD - 1
    return _CLASS_WORDS if issubclass(kind, type) else 0


def _read_words(positions: Array) -> Array:
    """Read words of memory, whose `positions` ascend and lie within living objects."""
    if not positions.size:
        return np.empty(0, np.uintp)
    first, last = int(positions[0]), int(positions[-1])
    memory = (ctypes.c_size_t * (last + 1 - first)).from_address(first * _WORD)
    words: Array = np.frombuffer(memoryview(memory), np.uintp)[positions - first]
    return words
