"""Finds out whether some results make one whole run, or are incomplete or mixed."""

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.core.progress import Progress
from harness.core.revisions import Revision
from harness.reports.run_file import (
    JOURNAL_FILE,
    PACKAGE_PREFIX,
    RUN_FILE,
    RunFile,
    RunPart,
    read_journal,
    read_run,
)
from harness.reports.text import counted, some_of
from harness.results.result import Result
from harness.results.results_file import RESULTS_FILE, read_results, results_path

# Shards add up to a whole only if they agree on these.
_SELECTING = (
    "tests",
    "-k",
    "-m",
    "--deselect",
    "--ignore",
    "--ignore-glob",
    "--target",
    "--device",
)


@dataclass(frozen=True)
class Gaps:
    """Why some results are not one whole run, in sentences. False if they are one."""

    missing: Sequence[str] = ()
    mixed: Sequence[str] = ()

    def __bool__(self) -> bool:
        return bool(self.missing or self.mixed)

    def __iter__(self) -> Iterator[str]:
        return itertools.chain(self.missing, self.mixed)

    @property
    def label(self) -> str:
        """The word that goes before the counts in a headline."""
        found = {"incomplete": self.missing, "mixed": self.mixed}
        return " and ".join(word for word, sentences in found.items() if sentences)


class RunReader:
    """Reads runs, and keeps what it takes to say what they lack when taken together.

    Args:
        every_shard: Whether a shard that is absent counts as missing.
    """

    def __init__(self, *, every_shard: bool = True) -> None:
        self._every_shard = every_shard
        # One for each run that was read, or that went into a merge which was read.
        self.parts: list[RunPart] = []
        # Of single runs. No other run makes up for these, as one may for a missing shard.
        self._missing: list[str] = []
        self._toolchains: set[tuple[tuple[str, str], ...]] = set()
        self._revisions: set[tuple[str, Revision]] = set()
        self._results = 0

    @property
    def tiers(self) -> set[str]:
        """The tiers of the runs that recorded one."""
        return {str(part.options["--tier"]) for part in self.parts if "--tier" in part.options}

    def read(self, run: Path, progress: Progress | None = None) -> Iterator[Result]:
        """Yield the results of a run, which counts towards `gaps` once the last is taken.

        `progress` is told of the bytes read. Raises UsageError if the run is absent or damaged.
        """
        folder, stored = results_path(run).parent, run_file_of(run)
        seeds, kinds, count = set(), defaultdict(set), 0
        unfinished = stored is not None and not stored.finished and not stored.parts
        for result in read_results(run, skip_torn_end=unfinished, progress=progress):
            count += 1
            seeds.add(result.seed)
            self._toolchains.add(tuple(result.toolchain.items()))
            self._revisions.update(result.revisions.items())
            if result.device_kind:
                kinds[result.target].add(str(result.device_kind))
            yield result
        self._results += count
        if unfinished:
            self._missing.append(f"The run in {folder} did not finish.")
        if stored is not None:
            self._missing += [*stored.gaps, *_lost_results(folder, stored, count)]
        elif results_path(run).name == RESULTS_FILE and (folder / JOURNAL_FILE).exists():
            self._missing.append(f"{folder} has lost its {RUN_FILE}, so it may not have finished.")
        stored = stored or RunFile(finished=True)
        # A test may name a seed of its own, so the results speak only where the options do not.
        seed = stored.options.get("--seed")
        self.parts += stored.parts or [
            RunPart(
                # A replay's own packages made none of its programs.
                toolchain={} if "replay" in stored.options else stored.toolchain,
                options=stored.options,
                content=stored.content,
                seeds=(seed,) if isinstance(seed, int) else tuple(sorted(seeds)),
                device_kinds={target: tuple(sorted(own)) for target, own in kinds.items()},
                started=stored.started,
                ended=stored.ended,
                declared=stored.declared,
                revisions=stored.revisions,
            )
        ]

    def gaps(self) -> Gaps:
        """Say what is missing from the runs that were read, and where they disagree."""
        missing, mixed = list(self._missing), list(self._mixed_conditions())
        sets: dict[tuple[int, str], list[tuple[int, RunPart]]] = defaultdict(list)
        for part in self.parts if self._every_shard else ():
            if shard := shard_in(part.options):
                selection = json.dumps([part.options.get(name) for name in _SELECTING])
                sets[shard[1], selection].append((shard[0], part))
        for (count, _), shards in sets.items():
            missing += _missing_shards({index for index, _ in shards}, count)
            mixed += _mixed_shards(shards)
        if missing and len(sets) > len({count for count, _ in sets}):
            mixed.append("The shards were run with different tests, targets or devices selected.")
        if self._every_shard and not self._results:
            missing.append("There are no results.")
        return Gaps(list(dict.fromkeys(missing)), list(dict.fromkeys(mixed)))

    def merged_run_file(self, results: int) -> RunFile:
        """Make the run.json from which a merge of these runs gets the same gaps again."""
        return RunFile(
            finished=not self.gaps().missing,
            results=results,
            gaps=tuple(self._missing),
            parts=tuple(self.parts),
        )

    def _mixed_conditions(self) -> Iterator[str]:
        seeds = {frozenset(part.seeds) for part in self.parts if part.seeds}
        if seeds and not frozenset.intersection(*seeds):
            names = some_of(map(str, sorted(frozenset.union(*seeds))))
            yield f"These runs have different seeds: {names}."
        if len(self.tiers) > 1:
            yield f"These runs are of different tiers: {some_of(sorted(self.tiers))}."
        packages = [
            *_disagreements(map(dict, self._toolchains)),
            *_disagreements(part.toolchain for part in self.parts),
            *self._at_several_commits(),
        ] or [
            name
            for name in _disagreements(part.content for part in self.parts)
            if name.startswith(PACKAGE_PREFIX)
        ]
        if packages:
            names = some_of(sorted(set(packages)))
            yield f"These results come from different toolchains, which differ in {names}."

    def _at_several_commits(self) -> set[str]:
        """Name the packages whose commit and content both differ between two results."""
        # A commit may leave a package's files alone, and one commit has other files elsewhere.
        commits = _disagreements({name: own.commit} for name, own in self._revisions)
        contents = _disagreements({name: own.content} for name, own in self._revisions)
        return set(commits) & set(contents)


def run_file_of(run: Path) -> RunFile | None:
    """Return `read_run` for the folder of a run's results. A copy under another name has None."""
    path = results_path(run)
    return read_run(path.parent) if path.name == RESULTS_FILE else None


def shard_in(options: Mapping[str, object]) -> tuple[int, int] | None:
    """Return which shard a run's options ask for, and of how many."""
    found = re.fullmatch(r"(\d{1,9})/(\d{1,9})", str(options.get("--shard")))
    return (int(found[1]), int(found[2])) if found else None


def _lost_results(folder: Path, stored: RunFile, present: int) -> Iterator[str]:
    journalled, silent = 0, []
    for entry in read_journal(folder):
        journalled += entry.results
        if entry.failed and not entry.results:
            silent.append(entry.test)
    if silent:
        yield f"{counted(len(silent), 'test')} failed and left no result: {some_of(silent)}."
    # Format 1 has no count, and its journal says nothing of a replay's results.
    written = max(journalled, present) if stored.results is None else stored.results
    if present != written:
        yield (
            f"{folder / RESULTS_FILE} has {counted(present, 'result')}, and the run wrote "
            f"{written:,}."
        )


def _missing_shards(present: set[int], count: int) -> Iterator[str]:
    absent = (str(index) for index in range(1, count + 1) if index not in present)
    if names := ", ".join(itertools.islice(absent, 20)):
        yield f"Only {len(present)} of {count} shards are here. Missing: {names}."


def _mixed_shards(shards: Sequence[tuple[int, RunPart]]) -> Iterator[str]:
    differing = _disagreements(part.content for _, part in shards)
    if files := [name for name in differing if not name.startswith(PACKAGE_PREFIX)]:
        yield f"The shards ran different versions of {some_of(files)}."
    ran: dict[str, dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
    for index, part in shards:
        for target, kinds in part.device_kinds.items():
            for kind in kinds:
                ran[target][kind].add(index)
    for target, by_kind in sorted(ran.items()):
        if set.union(*by_kind.values()) not in by_kind.values():
            names = some_of(sorted(by_kind))
            yield f"The shards ran {target} on different kinds of device: {names}."


def _disagreements(mappings: Iterable[Mapping[str, str | None]]) -> list[str]:
    """List the keys for which two of the mappings have different values."""
    values = defaultdict(set)
    for mapping in mappings:
        for name, value in mapping.items():
            values[name].add(value)
    return [name for name, own in values.items() if len(own - {None}) > 1]
