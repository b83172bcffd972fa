"""Make instances of the pass classes that `run_passes` is given."""

import inspect
from typing import Any

from executorch.exir.pass_base import ExportedProgramPassBase
from executorch.exir.pass_manager import ExportedProgramPassManager
from torch.export import ExportedProgram

from harness.core.errors import UsageError


def needs_program(given: Any) -> bool:
    """Say whether `given` is a pass class whose constructor takes the exported program.

    Raises:
        UsageError: The constructor needs some other argument.
    """
    if not isinstance(given, type):
        return False
    parameters = list(inspect.signature(given).parameters.values())
    takes_program = bool(parameters) and (
        parameters[0].name.rpartition("_")[2] in ("program", "ep")
        or "ExportedProgram" in str(parameters[0].annotation)
    )
    for parameter in parameters[takes_program:]:
        collects = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if parameter.default is parameter.empty and not collects:
            raise UsageError(
                f"The pass {given.__name__} needs the argument '{parameter.name}'. "
                "Give run_passes an instance of it"
            )
    return takes_program


def instantiate(given: Any, program: ExportedProgram) -> Any:
    """Return a pass that is ready to run on `program`, from a class, an instance or a function."""
    if needs_program(given):
        return given(program)
    return given() if isinstance(given, type) else given


def for_edge(given: Any) -> Any:
    """Return a pass for `to_edge_transform_and_lower`, whose program does not exist yet."""
    if not needs_program(given):
        return given() if isinstance(given, type) else given

    def call(_: object, program: ExportedProgram) -> Any:
        return ExportedProgramPassManager([given(program)])(program)

    # Named after the pass, since ExecuTorch's errors say which pass failed.
    return type(given.__name__, (ExportedProgramPassBase,), {"call": call})()
