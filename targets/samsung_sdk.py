"""Whether Samsung's compiler is here. Imports none of it."""

import importlib.util
from pathlib import Path

_BACK_END = "executorch.backends.samsung"
_ADAPTORS = ("PyEnnWrapperAdaptor", "PyGraphWrapperAdaptor")
REMEDY = (
    "Get Samsung's Exynos AI LiteCore SDK, set EXYNOS_AI_LITECORE_ROOT, put its lib/x86_64-linux "
    "on LD_LIBRARY_PATH, run `backends/samsung/build.sh -b x86_64` in a checkout named executorch, "
    "and put that checkout's parent folder on PYTHONPATH"
)


def missing_passes() -> str | None:
    """Return how to get an ExecuTorch with Samsung's passes, or None if this one has them."""
    if any((folder / "_passes" / "enn_pass_manager.py").is_file() for folder in _folders()):
        return None
    return "EnnPassManager needs ExecuTorch 1.6 or later; run `pip install 'executorch>=1.6'`"


def missing_compiler() -> str | None:
    """Return how to get Samsung's compiler, or None if it is installed."""
    for name in _ADAPTORS:
        if not any(any(folder.glob(f"python/{name}.*")) for folder in _folders()):
            return f"Samsung's compiler ({name}) is not installed. {REMEDY}"
    return None


def _folders() -> list[Path]:
    try:
        spec = importlib.util.find_spec(_BACK_END)
    except ModuleNotFoundError:
        return []
    return [Path(folder) for folder in (spec and spec.submodule_search_locations) or ()]
