"""Imports torch and ExecuTorch quickly and quietly."""

import atexit
import contextlib
import gc
import logging
import warnings
from collections.abc import Iterator

# More new objects than this are a library's, not a caller's garbage.
_MANY = 50_000


@contextlib.contextmanager
def heavy_imports() -> Iterator[None]:
    """Silence warnings and pause the garbage collector while large libraries are imported.

    They warn of one another's deprecations, and make a million objects that never die.
    """
    collecting, silenced = gc.isenabled(), logging.root.manager.disable
    gc.disable()
    logging.disable(max(silenced, logging.WARNING))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(silenced)
        if collecting:
            if gc.get_count()[0] > _MANY:
                gc.freeze()
                # Extension modules complain of objects that outlive the interpreter.
                atexit.unregister(gc.unfreeze)
                atexit.register(gc.unfreeze)
            gc.enable()
