"""Names the packages that make up the toolchain and etconform."""

from pathlib import PurePath

TOOLCHAIN = ("executorch", "torchao", "ethosu", "tosa_serializer", "tosa_reference_model")
OURS = ("harness", "targets", "fvp", "suites")


def in_site_packages(path: str) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(PurePath(path).parts)
