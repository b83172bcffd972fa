"""Decides which of a model's inputs each value from a data file is.

A value goes to the input that its key names, or else to the one that its file is named after. A
value with no name goes to the input at its own position. Whatever is ambiguous is refused, since
a value in the wrong place would have another function judged.
"""

import inspect
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import _pytree as pytree

from harness.core.errors import UsageError
from harness.finding.loading.entries import DataEntry
from harness.graphs.model import Arguments
from harness.graphs.tensors import with_leaves

_ABSENT: Any = inspect.Parameter.empty


@dataclass(frozen=True, eq=False)
class Slot:
    """A place for one value: a parameter of `forward`, or an item of a container that it takes."""

    # The parameter's name, then the keys within it, as in `("pair", "0")`.
    path: tuple[str, ...]
    # What the model's own inputs have here.
    example: Any = _ABSENT
    # The parameter's default.
    default: Any = _ABSENT

    @property
    def name(self) -> str:
        """Return the key that names this slot in a file, such as `pair_0`."""
        return "_".join(self.path)

    @property
    def is_tensor(self) -> bool:
        """Say whether the model's own inputs have a tensor here."""
        return isinstance(self.example, torch.Tensor)


def slots_in(name: str, value: Any, default: Any = _ABSENT) -> list[Slot]:
    """List the places in one argument, in the order in which export flattens them."""
    return [
        Slot((name, *(pytree.keystr((key,)).strip(".[]'") for key in path)), leaf, default)
        for path, leaf in pytree.tree_flatten_with_path(value)[0]
    ]


def slots_of(module: torch.nn.Module, inputs: Arguments) -> list[Slot]:
    """List the places in `inputs`, named after the parameters of the module's `forward`."""
    if isinstance(inputs, dict):
        defaults = {parameter.name: parameter.default for parameter in _parameters(module, 0)}
        return [
            slot
            for name, value in inputs.items()
            for slot in slots_in(name, value, defaults.get(name, _ABSENT))
        ]
    parameters = _parameters(module, len(inputs))
    return [
        slot
        for parameter, value in zip(parameters, inputs, strict=False)
        for slot in slots_in(parameter.name, value, parameter.default)
    ]


def in_parameter_order(module: torch.nn.Module, inputs: Arguments) -> Arguments:
    """Return `inputs` with any keyword arguments in the order of the parameters of `forward`."""
    if not isinstance(inputs, dict):
        return inputs
    names = (parameter.name for parameter in _parameters(module, 0))
    return {name: inputs[name] for name in names if name in inputs} | inputs


def assign(entries: Sequence[DataEntry], slots: Sequence[Slot]) -> dict[Slot, DataEntry]:
    """Give each entry its slot.

    Raises:
        UsageError: A key names no slot, two entries ask for one slot, or there are too many.
    """
    tensor_slots = [slot for slot in slots if slot.is_tensor]
    fills_tensors = len(entries) == len(tensor_slots) and all(x.is_tensor for x in entries)
    in_order = tensor_slots if fills_tensors else slots
    # One value cannot be out of order, if the model can be called with no other one alone.
    is_only = len(entries) == 1 and (
        len(slots) == 1 or [slot for slot in slots if slot.default is _ABSENT] == [*in_order[:1]]
    )
    assigned: dict[Slot, DataEntry] = {}
    for position, entry in enumerate(entries):
        slot = _named(entry.key, slots)
        if slot is None and entry.key and not is_only:
            raise UsageError(
                f"{entry.where} names no input: the model's inputs are {_names(slots)}. "
                "Use those names as keys, or save the tensors in order, without keys"
            )
        slot = slot or _named(entry.stem, slots)
        if slot is None and position >= len(in_order):
            raise UsageError(
                f"The model takes {len(slots)} inputs ({_names(slots)}), "
                f"but the files hold {len(entries)}"
            )
        slot = slot or in_order[position]
        if slot in assigned:
            raise UsageError(
                f"{assigned[slot].where} and {entry.where} would both be the input '{slot.name}'. "
                f"Name each after its own input: {_names(slots)}"
            )
        assigned[slot] = entry
    return assigned


def require_filled(slots: Iterable[Slot], assigned: dict[Slot, DataEntry]) -> None:
    """Raise UsageError if one of the slots was given no value."""
    if missing := [slot for slot in slots if slot not in assigned]:
        given = ", ".join(f"{entry.where} is '{slot.name}'" for slot, entry in assigned.items())
        raise UsageError(f"The files hold nothing for {_names(missing)} ({given}). Add that input")


def bind_inputs(
    module: torch.nn.Module, example: Arguments, entries: Sequence[DataEntry]
) -> Arguments:
    """Make the module's arguments from the entries.

    Args:
        module: Its `forward` gives the names and the defaults.
        example: The factory's own inputs, if it has any. They give the containers that tensors go
            in, and the values that are no tensors. None of their tensors is kept.
        entries: From the files.

    Returns:
        A dict if `example` is one, or if a parameter can only be passed by keyword. Else a tuple.
    """
    parameters = _parameters(
        module, 0 if isinstance(example, dict) else max(len(example), len(entries))
    )
    if isinstance(example, dict):
        # Those that `**kwargs` takes.
        further = [name for name in example if all(name != own.name for own in parameters)]
        parameters += [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in further]
        values = [example.get(parameter.name, _ABSENT) for parameter in parameters]
    else:
        values = [*example, *[_ABSENT] * len(parameters)][: len(parameters)]
    groups = [
        slots_in(parameter.name, value, parameter.default)
        for parameter, value in zip(parameters, values, strict=True)
    ]
    assigned = assign(entries, [slot for group in groups for slot in group])
    arguments: list[Any] = []
    named: dict[str, Any] = {}
    count, by_keyword = len(example), isinstance(example, dict)
    for parameter, value, group in zip(parameters, values, groups, strict=True):
        is_given = any(slot in assigned for slot in group)
        needed = [slot for slot in group if slot.is_tensor or slot.example is _ABSENT]
        if needed and not is_given and parameter.default is not _ABSENT:
            arguments.append(parameter.default)
            continue
        if parameter.kind is parameter.VAR_POSITIONAL and needed and not is_given:
            count = min(count, len(arguments))
            continue
        require_filled(needed, assigned)
        by_keyword |= parameter.kind is parameter.KEYWORD_ONLY
        items = [assigned[slot].value if slot in assigned else slot.example for slot in group]
        arguments.append(with_leaves(value, items))
        named[parameter.name] = arguments[-1]
        count = max(count, len(arguments))
    if isinstance(example, dict):
        # A program that was exported with the example takes its inputs in the example's order.
        named = {name: named[name] for name in example if name in named} | named
    return named if by_keyword else tuple(arguments[:count])


def _parameters(module: torch.nn.Module, count: int) -> list[inspect.Parameter]:
    """List the parameters of `forward`, with `*args` spelled out until there are `count`."""
    found: list[inspect.Parameter] = []
    for parameter in inspect.signature(module.forward).parameters.values():
        if parameter.kind is parameter.VAR_POSITIONAL:
            extra = range(count - len(found))
            found += [parameter.replace(name=f"{parameter.name}_{number}") for number in extra]
        elif parameter.kind is not parameter.VAR_KEYWORD:
            found.append(parameter)
    return found


def _named(name: str, slots: Sequence[Slot]) -> Slot | None:
    """Find the slot called `name`, or else the only one so called in another case or in a dict."""
    exact = [slot for slot in slots if slot.name == name]
    loose = [
        slot
        for slot in slots
        if name.lower() in (slot.name.lower(), "_".join(slot.path[1:]).lower())
    ]
    found = exact or loose
    return found[0] if len(found) == 1 and name and not name.isdigit() else None


def _names(slots: Iterable[Slot]) -> str:
    return ", ".join(slot.name for slot in slots)
