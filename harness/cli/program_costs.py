"""The part of `etconform inspect` that shows memory against the budgets, and estimated cycles."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from harness.core.columns import print_labelled
from harness.core.settings import Settings
from harness.interfaces.device import DeviceMemory, MemoryBudget
from harness.interfaces.registry import load_target
from harness.judging.bundle_files import estimates_beside
from harness.judging.fit import MemoryUse, describe_misfit, memory_uses
from harness.programs.delegates import BACKEND_IDS, ETHOS_U
from harness.programs.files import ProgramFile

_POOLS = {
    "method_pool": "method allocator: about {:,} bytes, without any copy of the inputs",
    "scratch_pool": "temp allocator: {:,} bytes of NPU scratch, or what a kernel takes if more",
    "fast_scratch": "fast scratch: {:,} bytes",
}


def describe_costs(file: ProgramFile, lab: Path | None) -> dict[str, Any]:
    """Return the program's fit to the lab file's budgets, and its bundle's estimates, as JSON data.

    Raises:
        UsageError: The lab file is wrong, or the bundle beside the program is damaged.
    """
    lab = lab or Settings().lab
    budget = MemoryBudget() if lab is None else _budget(file, lab)
    files = {"program": len(file.data), "data_files": sum(len(f.data) for f in file.data_files)}
    uses = memory_uses(file.program, files, budget, DeviceMemory())
    fits = all(use.fits for use in uses)
    estimates = estimates_beside(file.path, file.data)
    return {
        "lab": lab and str(lab),
        "memory_uses": [use.model_dump() for use in uses],
        "does_not_fit": None if fits else describe_misfit(uses, file.program, budget),
        "estimates": dict(estimates.totals) if estimates else {},
        "estimated_layer_cycles": dict(estimates.layer_cycles) if estimates else {},
    }


def print_costs(program: Mapping[str, Any]) -> None:
    """Put into words what `describe_costs` returned, with the program's memory and pools."""
    print("\nMemory and cost")
    memory = program["memory"].items()
    print_labelled("Memory", [f"{name.replace('_', ' ')}: {size:,} bytes" for name, size in memory])
    print_labelled(
        "Firmware pools", [_POOLS[name].format(n) for name, n in program["pools"].items()]
    )
    print_labelled("Budgets", _budget_lines(program))
    print_labelled("Does not fit", (program["does_not_fit"] or "").splitlines())
    if ETHOS_U in program["backends"]:
        print_labelled("Estimates", _estimate_lines(program["estimates"]))
    by_layer = program["estimated_layer_cycles"]
    total = sum(by_layer.values()) or 1
    print_labelled(
        "Cycles by layer",
        [f"{module or '(the model)'}: {n:,} ({n / total:.1%})" for module, n in by_layer.items()],
    )


def _budget(file: ProgramFile, lab: Path) -> MemoryBudget:
    """Return the budget of the NPU family that the program was compiled for."""
    npus = {call.settings.get("npu", "") for call in file.program.delegate_calls()}
    for target in BACKEND_IDS:
        if any(npu.startswith(f"ethos-{target}-") for npu in npus):
            return load_target(target, lab).devices[0].budget
    # A mistake in the lab file is reported all the same.
    load_target("cpu", lab)
    return MemoryBudget()


def _budget_lines(program: Mapping[str, Any]) -> Iterator[str]:
    for use in map(MemoryUse.model_validate, program["memory_uses"]):
        yield f"{use.name}: {use.needed:,} of {use.available:,} bytes ({use.parts_in_words})"
    if program["lab"] and not program["memory_uses"]:
        yield f"{program['lab']} states none that this program draws on"


def _estimate_lines(estimates: Mapping[str, float]) -> Iterator[str]:
    if not estimates:
        yield "none, since a .pte holds none. Inspect the program.pte of a saved bundle"
        return
    yield "by Vela, not measured"
    for name, figure in estimates.items():
        shown = f"{figure:,}" if isinstance(figure, int) else f"{figure:.4g}"
        yield f"{name.replace('_', ' ')}: {shown}"
