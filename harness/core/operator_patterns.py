"""Matches operator names against the patterns that `check`, `check_not` and `check_count` take."""

from collections.abc import Iterable

# How the generated code of an edge graph spells an operator, with `_` in place of each dot.
_EDGE_CODE_PREFIX = "executorch_exir_dialects_edge__ops_"


def matches(pattern: str, name: str) -> bool:
    """Return whether `pattern` matches whole words of the operator's `name`.

    So `aten.add` matches `aten.add.Tensor`, but not `aten.addmm.default`.
    """
    if pattern.startswith(_EDGE_CODE_PREFIX):
        spelled = pattern.removeprefix(_EDGE_CODE_PREFIX).rstrip("_")
        return f"{name.replace('.', '_')}_".startswith(f"{spelled}_")
    dotted = pattern.removeprefix("torch.ops.").replace("::", ".").strip(".")
    return f".{dotted}." in f".{name}."


def count_matches(pattern: str, names: Iterable[str]) -> int:
    """Count the operator `names` that `pattern` matches."""
    return sum(matches(pattern, name) for name in names)
