"""Checks the inputs, methods and calls that a user gives, and turns them into examples."""

import inspect
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from harness.core.errors import UsageError, choices
from harness.graphs.fx import operator_name
from harness.graphs.model import Arguments, Call, Example
from harness.graphs.tensors import cloned
from harness.judging.bundle import FORWARD


def as_arguments(inputs: Any, *, keep_offset: bool = True) -> Arguments:
    """Return a copy of `inputs`: a tuple of arguments, one tensor, or a dict of keyword arguments.

    Its tensors keep their strides. Only the inputs that are exported need `keep_offset`.

    Raises:
        UsageError: It is none of those.
    """
    if isinstance(inputs, torch.Tensor):
        inputs = (inputs,)
    if isinstance(inputs, Mapping) and all(isinstance(name, str) for name in inputs):
        return dict(cloned(dict(inputs), keep_offset=keep_offset))
    if not isinstance(inputs, tuple | list):
        raise UsageError(
            "The inputs must be a tuple of the module's arguments or a dict of keyword arguments, "
            f"not a {type(inputs).__name__}"
        )
    return tuple(cloned(inputs, keep_offset=keep_offset))


def as_patterns(operators: Iterable[Any]) -> list[str]:
    """Return the names of `operators`, which may be one name, names or operator objects."""
    listed = [operators] if isinstance(operators, str) else operators
    return [given if isinstance(given, str) else operator_name(given) for given in listed]


class Methods:
    """The methods that go into a program, each with the arguments that it is exported with.

    Args:
        first: Those arguments, by method. `forward` comes first.
        signatures: Each method's signature. With it, a call may name what was given by position.
    """

    def __init__(
        self,
        first: Mapping[str, Arguments],
        signatures: Mapping[str, inspect.Signature] | None = None,
    ) -> None:
        self.first = first
        self._signatures = signatures or {}

    @classmethod
    def of(cls, module: torch.nn.Module, inputs: Any, others: Any) -> "Methods":
        """Check that `module` has the methods `others`, and that their inputs fit.

        Raises:
            UsageError: A method is unknown, or cannot take the arguments that it is given.
        """
        if not isinstance(others, Mapping):
            raise UsageError("methods must be a dict that gives each method's example inputs")
        if FORWARD in others:
            raise UsageError("The module's `inputs` are those of forward. Leave it out of methods")
        first = {name: as_arguments(given) for name, given in {FORWARD: inputs, **others}.items()}
        for name in others:
            if not (isinstance(name, str) and callable(getattr(module, name, None))):
                own = {*dir(module)} - {*dir(torch.nn.Module())}
                known = choices(str(name), [n for n in own if callable(getattr(module, n))])
                raise UsageError(f"{type(module).__name__} has no method '{name}'. {known}")
        return cls(first, {name: inspect.signature(getattr(module, name)) for name in first})

    def example(self, given: Any, label: str, *, in_range: bool) -> Example:
        """Turn a Call, or inputs for `forward`, into an example in the form that was exported.

        Raises:
            UsageError: The program has no such method, or it was exported with other arguments.
        """
        call = given if isinstance(given, Call) else Call(FORWARD, given)
        if call.method not in self.first:
            raise UsageError(
                f"The program has no method '{call.method}'. Name it in `methods`, with example "
                f"inputs. {choices(str(call.method), self.first)}"
            )
        arguments = self._like_first(call.method, as_arguments(call.inputs, keep_offset=False))
        return Example(label, arguments, in_range, call.method)

    def scenario(self, calls: Any, *, in_range: bool) -> tuple[Example, ...]:
        """Turn a list of Calls into examples. Raises UsageError if it is anything else."""
        listed = list(calls) if isinstance(calls, Iterable) else []
        if not listed or not all(isinstance(call, Call) for call in listed):
            raise UsageError('calls must be a list of one or more, such as [Call("forward", (x,))]')
        return tuple(self.example(call, "given", in_range=in_range) for call in listed)

    def _like_first(self, method: str, arguments: Arguments) -> Arguments:
        """A program takes its inputs in the order of export, however a call names them."""
        first = self.first[method]
        if not isinstance(first, dict) and not isinstance(arguments, dict):
            return arguments
        signature = self._signatures.get(method)
        parameters = list(signature.parameters) if signature else []
        names = list(first) if isinstance(first, dict) else parameters[: len(first)]
        named = arguments
        if not isinstance(named, dict):
            named = dict(zip(parameters, named, strict=False))
        if named.keys() != set(names) or len(names) != len(arguments):
            raise UsageError(
                f"{method} was exported with the arguments {', '.join(names)}, and this call "
                f"gives {', '.join(named) or 'others'}. Give the same ones in every call"
            )
        ordered = {name: named[name] for name in names}
        return ordered if isinstance(first, dict) else tuple(ordered.values())
