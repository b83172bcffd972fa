"""The plugin's command line."""

import argparse
import contextlib
import dataclasses
import functools
import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from harness.core.errors import UsageError, choices
from harness.core.limits import LAB_FILE, read_limited
from harness.core.settings import DEFAULT_DEADLINE, TIERS, Settings, parse_deadline

DEFAULT_TIER = "standard"

_FLAG = {"action": "store_true", "default": None}
_OPTIONS: dict[str, dict[str, Any]] = {
    "target": {"action": "append", "metavar": "NAME", "help": "repeatable; default: all"},
    "device": {
        "action": "append",
        "metavar": "NAME",
        "help": "repeatable; default: the first one available for each target",
    },
    "tier": {
        "choices": TIERS,
        "metavar": "|".join(TIERS),
        "help": f"each contains the one before; default: {DEFAULT_TIER}",
    },
    "seed": {"type": int, "metavar": "N", "help": "mixed with each case's id; default: 0"},
    "report": {"metavar": "DIR", "help": "for the results, the reports and each failure's files"},
    "save-bundles": {"metavar": "DIR", "help": "for every case's bundle, to replay elsewhere"},
    "shard": {"metavar": "I/N", "help": "run the Ith of N parts, counted from 1"},
    "resume": {**_FLAG, "help": "go on with the interrupted run in the --report folder"},
    "lab": {"metavar": "FILE", "help": "boards, simulators and NPU settings, in TOML"},
    "deadline": {
        "metavar": "SECONDS",
        "help": f"for each stage and each run of a program; default: {DEFAULT_DEADLINE:g}",
    },
    "no-lowering-cache": {**_FLAG, "help": "lower everything afresh"},
    "no-shortcuts": {**_FLAG, "help": "leave XNNPACK's quantizer all its patterns"},
}
_SELECTING = {
    "-k": "keyword",
    "-m": "markexpr",
    "--deselect": "deselect",
    "--ignore": "ignore",
    "--ignore-glob": "ignore_glob",
}
_WRITTEN_FOLDERS = ("--report", "--save-bundles")
CERTIFYING_PLUGIN = "harness.plugin.certifying"
_REGISTERED = pytest.StashKey[list[str]]()


@dataclass(frozen=True)
class Run:
    """What the command line asks for."""

    # Empty for all of them.
    named_targets: tuple[str, ...]
    tier: str
    report: Path | None
    # The fields of Settings that were given.
    given: dict[str, Any]
    bundles: Path | None = None
    # Which part, and of how many.
    shard: tuple[int, int] | None = None
    resume: bool = False
    # Expectations are then left aside, and every attempt's files are kept.
    certifying: bool = False
    # Why files could not be saved. Raised within a test, that would take its verdict's place.
    write_errors: list[str] = dataclasses.field(default_factory=list)
    # What each target declares, as JSON, from the first case that this process lowered for it.
    declared: dict[str, str] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def settings(self) -> Settings:
        """The settings from the environment, overridden by those that were given."""
        return dataclasses.replace(Settings(), **self.given)

    @functools.cached_property
    def targets(self) -> list[str]:
        """The targets' names. If devices are named, only those that one of them runs."""
        from harness.interfaces.registry import load_target, pick_devices, target_names

        devices, lab = self.settings.devices, self.settings.lab
        names = self.named_targets or target_names()
        return [
            name for name in names if not devices or pick_devices(load_target(name, lab), devices)
        ]


RUN = pytest.StashKey[Run]()


def register(config: pytest.Config, parser: pytest.Parser, args: list[str]) -> None:
    """Add the options that `args` uses, unless the project has its own, as it may `--seed`."""
    words = {word.partition("=")[0] for word in args}
    group = parser.getgroup("etconform", "ExecuTorch conformance")
    registered = config.stash.setdefault(_REGISTERED, [])
    for name, attributes in _OPTIONS.items():
        if words & {f"--{name}", "--help", "-h"}:
            with contextlib.suppress(ValueError, argparse.ArgumentError):
                group.addoption(f"--{name}", dest=f"etconform_{name}", **attributes)
                registered.append(name)


def any_given(config: pytest.Config) -> bool:
    """Say whether the command line holds any of the plugin's options."""
    return any(_given(config, name) is not None for name in _OPTIONS)


def join_paths(config: pytest.Config, args: list[str]) -> list[str]:
    """Return `args` with `--report DIR` as `--report=DIR`, for each value that is a path."""
    registered = config.stash.get(_REGISTERED, [])
    ours = {f"--{name}" for name in registered if "metavar" in _OPTIONS[name]}
    joined: list[str] = []
    for word in map(str, args):
        option = joined[-1] if joined else None
        path = config.invocation_params.dir / word
        # Unlike Path.exists, this does not raise for a long word.
        if option in ours and (option in _WRITTEN_FOLDERS or os.path.exists(path)):  # noqa: PTH110
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined if len(joined) < len(args) else args


def read(config: pytest.Config) -> Run:
    """Return what the options ask for. Raises UsageError for a bad value, target or device."""

    def path(name: str) -> Path | None:
        text = _given(config, name)
        return None if text is None else config.invocation_params.dir / Path(text).expanduser()

    deadline = _given(config, "deadline")
    debugging = any(config.getoption(name, False) for name in ("usepdb", "trace"))
    given = {
        "seed": _given(config, "seed"),
        "devices": tuple(dict.fromkeys(_given(config, "device") or ())),
        "lab": path("lab"),
        "deadline": None if deadline is None else parse_deadline(deadline),
        "isolate": not debugging,
        "cache": False if _given(config, "no-lowering-cache") else None,
        "shortcuts": False if _given(config, "no-shortcuts") else None,
    }
    run = Run(
        tuple(dict.fromkeys(_given(config, "target") or ())),
        _given(config, "tier") or DEFAULT_TIER,
        path("report"),
        {name: value for name, value in given.items() if value is not None},
        path("save-bundles"),
        _parse_shard(_given(config, "shard")),
        bool(_given(config, "resume")),
        config.pluginmanager.has_plugin(CERTIFYING_PLUGIN),
    )
    if run.resume and run.report is None:
        raise UsageError("--resume needs the interrupted run's folder. Add --report DIR")
    if any_given(config):
        require_what_was_named(run, ready=runs_cases_here(config))
    return run


def recorded_options(config: pytest.Config, run: Run) -> dict[str, Any]:
    """Return the options that decide a run's results, which `--resume` must find unchanged.

    Raises:
        UsageError: The lab file cannot be read.
    """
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


def runs_cases_here(config: pytest.Config) -> bool:
    """Say whether cases run on this machine, and are not all handed to others."""
    workers = config.getoption("tx", None)
    if not workers or config.getoption("dist") == "no":
        return True
    return any("popen" in worker.partition("//")[0] for worker in workers)


def _parse_shard(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    found = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text.strip())
    if found is None or not 1 <= int(found[1]) <= int(found[2]):
        raise UsageError(f"'{text}' is no shard. Write I/N with I from 1 to N, such as --shard 1/4")
    return int(found[1]), int(found[2])


def _given(config: pytest.Config, name: str) -> Any:
    return getattr(config.option, f"etconform_{name}", None)


def require_what_was_named(run: Run, *, ready: bool = True) -> None:
    """Check the targets and devices that `run` names.

    Raises:
        UsageError: One is unknown or, unless `ready` is false, cannot be used on this machine.
    """
    from harness.interfaces.registry import load_target, pick_devices, target_names

    named_devices = run.settings.devices
    targets = {
        name: load_target(name, run.settings.lab) for name in (*run.named_targets, *target_names())
    }
    chosen = [targets[name] for name in run.named_targets or targets]
    known = {device.name for target in chosen for device in target.devices}
    for name in named_devices:
        if name not in known:
            scope = f" for {', '.join(run.named_targets)}" if run.named_targets else ""
            raise UsageError(f"There is no device '{name}'{scope}. {choices(name, known)}")

    for target in chosen if run.named_targets or named_devices else ():
        devices = pick_devices(target, named_devices)
        if run.named_targets and not devices:
            own = ", ".join(device.name for device in target.devices)
            raise UsageError(f"No device asked for runs '{target.name}'. Add --device with: {own}")
        if not ready:
            continue
        if lacking := target.missing_compiler():
            if run.named_targets:
                raise UsageError(f"The target '{target.name}' is not ready: {lacking}")
            continue
        if devices and (absent := target.missing()):
            raise UsageError(f"The target '{target.name}' is not ready: {absent}")
        # Bundles are saved so that they can run where the device is.
        for device in devices if named_devices or run.bundles is None else ():
            if absent := device.missing() or device.self_test():
                narrow = "" if run.named_targets else "\nOr leave this target out, with --target"
                raise UsageError(
                    f"The device '{device.name}' is not ready for '{target.name}': {absent}{narrow}"
                )
