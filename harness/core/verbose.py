"""Shows what the rig is doing, for `-v`. Each module logs that at INFO, under its own name."""

import contextlib
import logging
import os
from pathlib import Path

# A forked child's output becomes part of its result, which `-v` must not change.
_stop_in_child = contextlib.ExitStack()
os.register_at_fork(after_in_child=_stop_in_child.close)


def show_log(handler: logging.Handler, *, propagate: bool) -> contextlib.ExitStack:
    """Send etconform's log, from INFO up, to `handler` until the returned stack is closed.

    Args:
        handler: Takes the place of that of an earlier call, for as long as this one lasts.
        propagate: Whether the root logger's handlers get the lines too.
    """
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    undo = contextlib.ExitStack()
    # Not `harness` itself, which another project may use as the name of its own logger.
    for package in Path(__file__).parents[1].glob("*/__init__.py"):
        logger = logging.getLogger(f"harness.{package.parent.name}")
        undo.callback(_configure, logger, logger.level, logger.handlers, logger.propagate)
        _configure(logger, logging.INFO, [handler], propagate)
    _stop_in_child.push(undo)
    return undo


def _configure(
    logger: logging.Logger, level: int, handlers: list[logging.Handler], propagate: bool
) -> None:
    logger.setLevel(level)
    logger.handlers, logger.propagate = handlers, propagate
