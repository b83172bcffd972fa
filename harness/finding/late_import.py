"""Imports the parts of this package that need torch, once a command knows that it needs them."""

import importlib
import warnings
from typing import Any

from harness.core.heavy_imports import heavy_imports


def import_with_torch(name: str) -> Any:
    """Import the module `name` of `harness.finding`, and with it torch, quietly."""
    # A model's warnings are in each failure's log. Here they would repeat for every trial.
    warnings.simplefilter("ignore")
    with heavy_imports():
        module = importlib.import_module(f"harness.finding.{name}")
        # As in the lowering process, so that a value computed here is the one computed there.
        importlib.import_module("torch").set_num_threads(1)
    return module
