"""Names the packages that make up the toolchain and etconform."""

from pathlib import Path, PurePath

TOOLCHAIN = ("executorch", "torchao", "ethosu", "tosa_serializer", "tosa_reference_model")
OURS = ("harness", "fvp")
# The audit event that is raised, with a target's name, before its toolchain may be loaded.
TARGET_EVENT = "etconform.target"


def in_site_packages(path: str) -> bool:
    """Return whether `path` lies in a folder that packages are installed into."""
    return not {"site-packages", "dist-packages"}.isdisjoint(PurePath(path).parts)


def built_in_suites() -> Path:
    """Return the folder of the built-in suites. In a checkout, `harness/suites` is a link to it."""
    return (Path(__file__).parents[1] / "suites").resolve()
