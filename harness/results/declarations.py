"""What a target's toolchain says that it can run, as a run stores it."""

from collections.abc import Iterable, Mapping

from harness.core.stored import Record


class Declaration(Record):
    """The operators that one target's back end declares, or the kernels that its runner links.

    Attributes:
        operators: Their names, as in `Result.operator_dtypes`. Empty if it declares none.
        error: Why they could not be read, if they could not.
    """

    operators: tuple[str, ...] = ()
    error: str | None = None


def joined_declarations(tables: Iterable[Mapping[str, Declaration]]) -> dict[str, Declaration]:
    """Merge tables of declarations by target, keeping every operator that any of them has."""
    joined: dict[str, Declaration] = {}
    for table in tables:
        for target, new in table.items():
            old = joined.get(target, new)
            operators = tuple(sorted({*old.operators, *new.operators}))
            joined[target] = Declaration(operators=operators, error=old.error or new.error)
    return joined
