"""The options that decide a run's results, which `--resume` must find unchanged."""

import hashlib
import os
from typing import Any

import pytest

from harness.core.limits import LAB_FILE, read_limited
from harness.plugin.options import Run

_SELECTING = {
    "-k": "keyword",
    "-m": "markexpr",
    "--deselect": "deselect",
    "--ignore": "ignore",
    "--ignore-glob": "ignore_glob",
}


def run_options(config: pytest.Config, run: Run) -> dict[str, Any]:
    """Return the options by their names. Nothing here depends on where the checkout lies."""
    settings, here = run.settings, config.invocation_params.dir
    lab = settings.lab and hashlib.sha256(read_limited(settings.lab, LAB_FILE))
    return {
        "tests": sorted(os.path.relpath(here / word, config.rootpath) for word in config.args),
        **{name: config.getoption(key, None) or None for name, key in _SELECTING.items()},
        "--target": sorted(run.targets),
        "--device": sorted(settings.devices),
        "--tier": run.tier,
        "--seed": settings.seed,
        "--shard": run.shard and "{}/{}".format(*run.shard),
        "--lab": lab and f"sha256:{lab.hexdigest()}",
        "--deadline": settings.deadline,
        "--no-lowering-cache": not settings.cache,
        "--no-shortcuts": not settings.shortcuts,
        "--save-bundles": run.bundles is not None,
    }
