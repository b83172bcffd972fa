"""`etconform run ARGS`: pytest on the installed suites."""

import argparse
import importlib.util
import os
from pathlib import Path


def command(parser: argparse.ArgumentParser, argv: list[str]) -> int:
    """Run the suites; takes pytest's arguments, such as -k u85"""
    import pytest

    spec = importlib.util.find_spec("suites")
    assert spec is not None and spec.submodule_search_locations
    suites = Path(spec.submodule_search_locations[0])
    # Rooted above the suites, test ids are the same as in a checkout.
    fixed = ["-c", os.devnull, "--rootdir", str(suites.parent), "-p", "no:cacheprovider"]
    fixed += ["--import-mode=importlib", "--confcutdir", str(suites), "-p", "harness.plugin.header"]
    words = [str(suites.parent / word) if word.startswith("suites/") else word for word in argv]
    names_tests = any(".py" in word or Path(word) == suites for word in words)
    return int(pytest.main([*fixed, *words, *([] if names_tests else [str(suites)])]))
