"""What a target's toolchain says that it can run, as a run stores it."""

from collections.abc import Iterable, Mapping

from harness.core.stored import Record


class Obstacle(Record):
    """A recorded reason why some of a target's operators cannot be executed.

    Attributes:
        operators: Their names, as they are declared.
        reason: Why they cannot be.
        devices: Patterns of the devices on which that holds.
    """

    operators: tuple[str, ...]
    reason: str
    devices: tuple[str, ...] = ("*",)


class Declaration(Record):
    """The operators that one target's back end declares, or the kernels that its runner links.

    Attributes:
        operators: Their names, as in `Result.operator_dtypes`. Empty if it declares none.
        error: Why they could not be read, if they could not.
        cannot_execute: What the suites record for this target and toolchain.
    """

    operators: tuple[str, ...] = ()
    error: str | None = None
    cannot_execute: tuple[Obstacle, ...] = ()


def joined_declarations(tables: Iterable[Mapping[str, Declaration]]) -> dict[str, Declaration]:
    """Merge tables of declarations by target, keeping every operator that any of them has."""
    joined: dict[str, Declaration] = {}
    for table in tables:
        for target, new in table.items():
            old = joined.get(target, new)
            joined[target] = Declaration(
                operators=tuple(sorted({*old.operators, *new.operators})),
                error=old.error or new.error,
                cannot_execute=tuple(dict.fromkeys(old.cannot_execute + new.cannot_execute)),
            )
    return joined
