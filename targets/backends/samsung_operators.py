"""Reads which operators Samsung's back end declares, from source that needs its SDK to import."""

import ast
from collections.abc import Iterator
from pathlib import Path


def declared_operators(folder: Path) -> set[str]:
    """Return the targets of the builders in the back end's `folder`, and the partitioner's list."""
    names = {
        node.value
        for path in (folder / "builders").glob("op_*.py")
        for node in _assigned(path, "target")
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    }
    listed = _assigned(folder / "partition" / "enn_partitioner.py", "SUPPORTED_OPS")
    names |= {ast.unparse(node).removeprefix("exir_ops.edge.") for node in listed}
    # The others, such as `getitem` and `placeholder`, are no operators.
    return {name for name in names if name.count(".") == 2}


def _assigned(path: Path, name: str) -> Iterator[ast.expr]:
    """Yield what a module or its classes assign to `name`, or the items if that is a list."""
    body = ast.parse(path.read_bytes()).body
    body += [line for node in body if isinstance(node, ast.ClassDef) for line in node.body]
    for node in body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == name:
            yield from getattr(node.value, "elts", [node.value])
