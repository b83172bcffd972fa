"""What pytest loads for every project in the environment.

`harness` is a common name for a project's own test code, so this module has another. It brings
etconform's plugin in only where `harness` is etconform's, and takes it out again before pytest
imports from a folder where it is not.
"""

import importlib
import importlib.util
import sys
from collections.abc import Generator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

import pytest

_PACKAGE = "harness"
_PLUGIN = "harness.plugin"


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> Generator[None, None, None]:
    """Register the plugin and its options, if `harness` is etconform's package."""
    yield
    try:
        spec = importlib.util.find_spec(_PACKAGE)
    except ValueError:
        # A conftest has put something of its own under the name.
        return
    if _is_ours(spec) and not early_config.pluginmanager.has_plugin(_PLUGIN):
        plugin = importlib.import_module(_PLUGIN)
        early_config.pluginmanager.register(plugin, _PLUGIN)
        plugin.options.register(early_config, parser, args)


@pytest.hookimpl(tryfirst=True)
def pytest_collect_directory(path: Path, parent: pytest.Collector) -> None:
    """Unload the plugin before a conftest file can import its project's own `harness`."""
    if (path / "conftest.py").is_file():
        _unload_if_shadowed(path, parent.config)


def pytest_collectstart(collector: pytest.Collector) -> None:
    """Unload the plugin before a test module can import its project's own `harness`."""
    if isinstance(collector, pytest.Module):
        _unload_if_shadowed(collector.path.parent, collector.config)


def _unload_if_shadowed(folder: Path, config: pytest.Config) -> None:
    manager = config.pluginmanager
    if not manager.has_plugin(_PLUGIN) or config.getoption("importmode") != "prepend":
        return
    # pytest puts the folder above the outermost package first on the path.
    while (folder / "__init__.py").is_file() and folder.parent != folder:
        folder = folder.parent
    spec = PathFinder.find_spec(_PACKAGE, [str(folder)])
    if spec is None or spec.origin is None or _is_ours(spec):
        return
    if live_log := manager.get_plugin("etconform-live-log"):
        live_log.stop()
    for plugin in manager.get_plugins():
        if _within(getattr(plugin, "__name__", type(plugin).__module__)):
            manager.unregister(plugin)
    for name in list(filter(_within, sys.modules)):
        del sys.modules[name]


def _is_ours(spec: ModuleSpec | None) -> bool:
    """Say whether `spec` is of any copy of etconform, such as a checkout beside a wheel."""
    folders = (spec and spec.submodule_search_locations) or ()
    return any(Path(folder).with_name(f"{__name__}.py").is_file() for folder in folders)


def _within(module: str) -> bool:
    return module.partition(".")[0] == _PACKAGE
