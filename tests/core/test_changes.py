"""The change detector misses no change, however Python makes it."""

import collections
import random
import types

import pytest

from harness.core.changes import ChangeDetector, entries

SOURCE = """
class Base: pass
class Other: pass
class Child(Base): pass
def make(gain):
    def read(x=1, *, y=2): return gain
    def write(value):
        nonlocal gain
        gain = value
    return read, write
read, write = make(2)
instance, table, ordered, items, members = Child(), {}, OrderedDict(a=1), [1, 2], {1, 2}
instance.width = counter = 0
field = property(read)
def set_attribute(value): instance.width = value
def set_global(value):
    global counter
    counter = value
def set_item(value): table["a"] = value
# Python specializes an instruction once it has run often.
for _ in range(200): set_attribute(0), set_global(0), set_item(0), write(0)
"""
CHANGES = [
    *("set_attribute(1)", "set_global(1)", "set_item(1)", "set_item(0.0)", "write(1)"),
    *("table.clear()", "table['b'] = table.pop('a')", "table.update(a=2)", "ordered['a'] = 2"),
    *("items.reverse()", "items[0] = True", "members.remove(1); members.add(3)"),
    *("read.__defaults__ = (2,)", "read.__kwdefaults__ = {}", "read.__code__ = write.__code__"),
    *("Child.__bases__ = (Other,)", "instance.__class__ = Other", "instance.__dict__ = {}"),
    *("del instance.width", "field.__init__(write)", "del read.__closure__[0].cell_contents"),
]


def watched():
    names = {"OrderedDict": collections.OrderedDict}
    exec(SOURCE, names)
    inner = [vars(names["instance"]), *names["read"].__closure__]
    return names, ChangeDetector([names, *names.values(), *inner])


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_seen_for_as_long_as_it_lasts(change):
    names, detector = watched()
    assert not detector.has_changed()
    exec(change, names)
    assert detector.has_changed()
    assert detector.has_changed()


def test_a_change_that_is_undone_is_forgotten():
    names, detector = watched()
    names["set_item"](1)
    assert detector.has_changed()
    names["set_item"](0)
    assert not detector.has_changed()


def test_a_harmless_change_is_asked_about_once():
    table, asked = {"a": 1}, []
    detector = ChangeDetector([table])

    def is_harmless(changed, before, now):
        asked.append((changed is table, dict(entries(before)), dict(entries(now))))
        return True

    table["b"] = 2
    assert not detector.has_changed(is_harmless)
    assert not detector.has_changed()
    assert asked == [(True, {"a": 1}, {"a": 1, "b": 2})]
    del table["b"]
    assert detector.has_changed()


def test_one_change_among_many_objects_is_seen():
    generator = random.Random(0)
    kinds = (lambda: {0: None}, lambda: [None], lambda: types.CellType(None))
    objects = [generator.choice(kinds)() for _ in range(2000)]
    detector = ChangeDetector(objects)

    def put(holder, value):
        if isinstance(holder, types.CellType):
            holder.cell_contents = value
        else:
            holder[0] = value

    for holder in [min(objects, key=id), max(objects, key=id), *generator.sample(objects, 50)]:
        put(holder, 1)
        assert detector.has_changed()
        put(holder, None)
        assert not detector.has_changed()


def test_an_item_that_moves_to_the_next_list_is_seen():
    for source, destination in ((0, 1), (1, 0)):
        lists = [[None], [None]]
        detector = ChangeDetector(lists)
        lists[destination].append(lists[source].pop())
        assert detector.has_changed()
