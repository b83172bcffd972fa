"""Tells installed code from the user's own, which may change while a process runs."""

import sys
from pathlib import PurePath

# These count as installed even where they are editable.
TOOLCHAIN = ("executorch", "torchao", "ethosu", "tosa_serializer", "tosa_reference_model")
OURS = ("harness", "targets", "fvp", "suites")


def in_site_packages(path: str) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(PurePath(path).parts)


def is_users(module_name: str) -> bool:
    package = module_name.partition(".")[0]
    if package in (*TOOLCHAIN, *OURS, "torch") or module_name not in sys.modules:
        return False
    file = getattr(sys.modules[module_name], "__file__", None)
    if file is None:
        return package == "__main__"
    return package not in sys.stdlib_module_names and not in_site_packages(file)
