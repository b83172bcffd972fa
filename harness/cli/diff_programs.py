"""`etconform diff` for two programs or bundles."""

import math
from pathlib import Path

from harness.judging.bundle_files import MANIFEST, PROGRAM, load_bundle
from harness.programs.differences import Aspect, Difference, find_differences
from harness.programs.files import ProgramFile, is_program_file, load_program
from harness.reports.changes_causes import Ingredients, describe_cause
from harness.reports.changes_text import Section


def holds_program(path: Path) -> bool:
    """Say whether `path` is a program, a bundle, or a failure's folder that has a program."""
    if path.is_dir():
        return (path / MANIFEST).exists() or (path / PROGRAM).exists()
    return path.name == MANIFEST or is_program_file(path)


def compare_programs(
    old: Path, new: Path, max_growth: float = math.inf
) -> tuple[list[str], list[Section], bool]:
    """Compare the programs at two paths, each of which `holds_program`.

    Returns:
        The opening lines, the sections, and whether the new program is a regression. It is if it
        does more work on the CPU, or its memory grew by more than the fraction `max_growth`.

    Raises:
        UsageError: A program or a bundle is absent or damaged.
    """
    (before, made_before), (after, made_after) = _load(old), _load(new)
    differences = find_differences(before, after)
    regressions = [f"{own.name} grew" for own in differences if own.growth > max_growth]
    was, now = (len(file.program.work_on_cpu) for file in (before, after))
    if now > was and any(before.program.delegate_calls()):
        regressions.insert(0, f"the calls that compute on the CPU went from {was:,} to {now:,}")
    is_same, causes = before.data == after.data, []
    if made_before and made_after:
        is_same = is_same and made_before.data == made_after.data
        causes = [f"Cause: {describe_cause(made_before, made_after)}"]
    preamble = [
        f"{old} and {new} hold {'the same program' if is_same else 'different programs'}",
        *(f"Regression: {text}" for text in regressions),
        *causes,
    ]
    if not is_same and not differences:
        preamble.append(
            "Their operators, delegates and memory are alike. Weights, arguments or the order of "
            "the calls may differ."
        )
    sections = [
        Section(aspect.value, ("What", "Change"), rows)
        for aspect in Aspect
        if (rows := [(own.name, _change(own)) for own in differences if own.aspect is aspect])
    ]
    return preamble, sections, bool(regressions)


def _load(path: Path) -> tuple[ProgramFile, Ingredients | None]:
    if path.name != MANIFEST and not path.is_dir():
        return load_program(path), None
    folder = path if path.is_dir() else path.parent
    is_bundle = path.name == MANIFEST or (folder / MANIFEST).exists()
    ingredients = Ingredients.of_bundle(load_bundle(folder)) if is_bundle else None
    return load_program(folder / PROGRAM), ingredients


def _change(difference: Difference) -> str:
    was, now = (
        f"{fact:,}" if isinstance(fact, int) else "none" if fact is None else fact
        for fact in (difference.old, difference.new)
    )
    share = f" ({difference.growth:+.1%})" if 0 < abs(difference.growth) < math.inf else ""
    return f"{was} -> {now}{share}"
