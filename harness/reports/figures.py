"""The few numbers of a result that reports show and that runs are compared by."""

from harness.results.result import Result

# The first that a comparison has stands for it.
_ERROR_UNITS = {"max_steps": "steps", "max_share_of_bound": "of the bound", "noise": "noise"}
_CYCLE_COUNTERS = ("cycles", "ethosu_pmu_cycle_cntr")


def largest_errors(result: Result) -> dict[tuple[str, str], float]:
    """Return the largest error by comparison and unit. One that was not finite is infinite."""
    largest: dict[tuple[str, str], float] = {}
    for comparison, outputs in result.errors.items():
        for figures in outputs:
            for name, unit in _ERROR_UNITS.items():
                if name in figures:
                    figure = figures[name]
                    size = float("inf") if figure is None else figure
                    if size >= largest.get((comparison, unit), 0):
                        largest[comparison, unit] = size
                    break
    return largest


def error_lines(result: Result) -> list[str]:
    """Put each comparison's largest error into words, with the input sets that it covers."""
    return [
        f"{comparison}: {_error_words(figure, unit)}"
        for (comparison, unit), figure in largest_errors(result).items()
    ]


def _error_words(figure: float, unit: str) -> str:
    if unit == "noise":
        return f"noise of {figure:.2%}, over the input sets in the calibrated range"
    if not figure:
        return "equal, in all input sets"
    unit = "step" if (figure, unit) == (1, "steps") else unit
    return f"up to {figure:.3g} {unit}, over all input sets"


def differing_shares(result: Result) -> dict[tuple[str, str], float]:
    """Return the share of elements that differ, which can grow while the largest error does not."""
    shares = {}
    for comparison, outputs in result.errors.items():
        counted = [figures for figures in outputs if "differing" in figures]
        if elements := sum(figures.get("elements") or 0 for figures in counted):
            differing = sum(figures["differing"] or 0 for figures in counted)
            shares[comparison, "of elements differ"] = differing / elements
    return shares


def cycles(result: Result) -> int | None:
    """Return the cycles that the device counted, or None if it has no such counter."""
    counters = result.counters
    return next((counters[name] for name in _CYCLE_COUNTERS if name in counters), None)
