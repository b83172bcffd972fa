"""What ExecuTorch's own runner says of the models in a run of the suite `upstream`.

    ./run pytest suites/test_upstream.py --tier full --target xnnpack -k "not lstm" --report RUN
    ./run python -m benchmarks.upstream_runner RUN xnnpack

The runner gets each model with the weights and inputs that it had in RUN. A model that it calls a
success without running it is then run on `cpu`, since all of its program is CPU kernels.
"""

import argparse
import dataclasses
import gc
import importlib
import random
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from harness import Result, Verdict
from harness.core.isolation import Worker
from harness.core.settings import Settings, mixed_seed
from harness.core.verdicts import Failure
from harness.finding.loading.suite_cases import SuiteCase
from harness.interfaces.registry import load_target
from harness.lowering.preload import preload_toolchain
from harness.lowering.toolchain_state import importing_toolchain
from harness.results.results_file import read_results
from harness.suites.upstream.cases import UpstreamCase
from harness.suites.upstream.models import SKIPS, UpstreamModel, find_models, operators_folder

# For each target, the name of upstream's flow with the same recipe.
_FLOWS = {"portable": "PORTABLE_TEST_FLOW", "xnnpack": "XNNPACK_TEST_FLOW"}
_PACKAGE = "executorch.backends.test.suite"
_NEVER_RUN = "SUCCESS_UNDELEGATED"
_DEADLINE = 900


@dataclasses.dataclass(frozen=True)
class Comparison:
    """The name of the runner's result for one model, and our result."""

    answer: str
    result: Result


def _run_test(state: tuple[UpstreamModel, Any, int]) -> str:
    model, flow, seed = state
    torch.set_num_threads(1)
    torch.manual_seed(mixed_seed(seed, "upstream", model.id))
    try:
        built = model.build()
    except SKIPS:
        return "SKIPPED"
    # The runner draws its own seed from this generator.
    random.seed(seed)
    names = (model.name, model.name, model.number, None)
    runner = importlib.import_module(f"{_PACKAGE}.runner")
    summary = runner.run_test(built.module, built.inputs, flow, *names, **built.options)
    return str(summary.result.name)


def compare(model: UpstreamModel, flow: Any, result: Result) -> Comparison:
    """Give `model` to the runner, in a child process, since it may abort."""
    worker = Worker("ExecuTorch's runner", (model, flow, result.seed))
    try:
        answer = worker.call(_run_test, _DEADLINE)
    except Failure as failure:
        answer = failure.verdict.name
    finally:
        worker.close()
    if answer == _NEVER_RUN:
        case = SuiteCase("upstream", UpstreamCase.of(model))
        result = case.run("cpu", Settings(seed=result.seed)).result
    return Comparison(answer, result)


def summarize(comparisons: Sequence[Comparison]) -> None:
    """Print how often each of the runner's answers met each verdict, and its false successes."""
    counts = Counter((own.answer, own.result.verdict, own.result.target) for own in comparisons)
    for (answer, verdict, target), count in sorted(counts.items()):
        print(f"{count:4}  {answer:22}  {verdict} on {target}")
    successes = [own for own in comparisons if own.answer.startswith("SUCCESS")]
    never_run = sum(own.answer == _NEVER_RUN for own in successes)
    failed = [own for own in successes if own.result.verdict.is_failure]
    wrong = sum(own.result.verdict is Verdict.MISMATCH for own in failed)
    print(
        f"Of {len(comparisons)} models, the runner calls {len(successes)} a success. It never ran "
        f"{never_run} of those. {wrong} give wrong values, and {len(failed) - wrong} fail otherwise"
    )
    for own in failed:
        print(f"  {own.result.case}: {own.answer}, {own.result.verdict} on {own.result.target}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("target", choices=_FLOWS)
    options = parser.parse_args()
    models = {model.id: model for model in find_models(operators_folder())}
    # Upstream builds the quantizable models only for a flow that quantizes.
    results = [
        result
        for result in read_results(options.run)
        if (result.suite, result.target) == ("upstream", options.target)
        and not models[result.case].quantizable
    ]
    if not results:
        parser.error(f"{options.run} has no result of the suite upstream on {options.target}")
    with importing_toolchain():
        flows = importlib.import_module(f"{_PACKAGE}.flows.{options.target}")
        importlib.import_module(f"{_PACKAGE}.runner")
    preload_toolchain(load_target(options.target, None))
    gc.freeze()
    flow = getattr(flows, _FLOWS[options.target])
    summarize([compare(models[own.case], flow, own) for own in tqdm(results, disable=None)])


if __name__ == "__main__":
    main()
