"""What ExecuTorch's own runner says of the models in a run of the suite `upstream`.

    ./run pytest suites/test_upstream.py --tier full --target xnnpack --report RUN
    ./run python -m benchmarks.upstream_runner RUN xnnpack [--sample N]

The runner gets each model with the weights and inputs that it had in RUN. It is given every model
that failed there, and all of the others or a seeded sample of them.
"""

import argparse
import functools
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
from harness.core.settings import mixed_seed
from harness.core.verdicts import Failure
from harness.interfaces.registry import load_target
from harness.results.results_file import read_results
from harness.suites.upstream.models import SKIPS, UpstreamModel, find_models, operators_folder

# For each target, the module and the name of upstream's flow with the same recipe.
_FLOWS = {
    "portable": ("portable", "PORTABLE_TEST_FLOW"),
    "tosa_fp": ("arm", "ARM_TOSA_FP_FLOW"),
    "tosa_int": ("arm", "ARM_TOSA_INT_FLOW"),
    "xnnpack": ("xnnpack", "XNNPACK_TEST_FLOW"),
    "xnnpack_dynamic": ("xnnpack", "XNNPACK_DYNAMIC_INT8_PER_CHANNEL_TEST_FLOW"),
    "xnnpack_int8": ("xnnpack", "XNNPACK_STATIC_INT8_PER_TENSOR_TEST_FLOW"),
}
_PACKAGE = "executorch.backends.test.suite"
_DEADLINE = 900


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


def upstreams_answer(model: UpstreamModel, flow: Any, seed: int) -> str:
    """Return the name of the runner's result, from a child process, since it may abort."""
    worker = Worker("ExecuTorch's runner", (model, flow, seed))
    try:
        return worker.call(_run_test, _DEADLINE)
    except Failure as failure:
        return failure.verdict.name
    finally:
        worker.close()


def compare(title: str, results: Sequence[Result], answers: Sequence[str]) -> None:
    """Print how often each of the runner's answers met each verdict."""
    pairs = list(zip(answers, results, strict=True))
    print(f"\n{title}")
    for (answer, verdict), count in sorted(Counter((a, r.verdict) for a, r in pairs).items()):
        print(f"  {count:4}  {answer:22}  {verdict}")
    successes = [(answer, result) for answer, result in pairs if answer.startswith("SUCCESS")]
    never_run = sum(answer == "SUCCESS_UNDELEGATED" for answer, _ in successes)
    wrong = sum(result.verdict is Verdict.MISMATCH for _, result in successes)
    print(f"  Of {len(successes)} successes, {never_run} were never run and {wrong} are wrong")
    for answer, result in successes:
        if result.verdict.is_failure:
            print(f"    {result.case}: {answer}, {result.verdict}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("target", choices=_FLOWS)
    parser.add_argument("--sample", type=int, help="how many models that did not fail to take")
    options = parser.parse_args()
    module, name = _FLOWS[options.target]
    flow = getattr(importlib.import_module(f"{_PACKAGE}.flows.{module}"), name)
    load_target(options.target, None).load_backend().warm_up()
    models = {model.id: model for model in find_models(operators_folder())}
    gc.freeze()
    # Of a test that builds other models for a quantizer, upstream runs only one kind on a flow.
    twofold = {model.test for model in models.values() if model.quantizable}
    results = [
        result
        for result in sorted(read_results(options.run), key=lambda result: result.case)
        if (result.suite, result.target) == ("upstream", options.target)
        and (model := models[result.case]).quantizable == (flow.quantize and model.test in twofold)
    ]
    failed = [result for result in results if result.verdict.is_failure]
    others = [result for result in results if not result.verdict.is_failure]
    sample = random.Random(0).sample(others, min(options.sample or len(others), len(others)))
    ask = functools.partial(upstreams_answer, flow=flow)
    for title, chosen in (
        (f"All {len(failed)} models that failed", failed),
        (f"{len(sample)} of the other {len(others)}", sample),
    ):
        answers = [ask(models[own.case], seed=own.seed) for own in tqdm(chosen, disable=None)]
        compare(title, chosen, answers)


if __name__ == "__main__":
    main()
