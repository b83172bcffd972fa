"""Brings the must-pass list up to date with the suites: `python -m harness.suites.must_pass`.

A case is quantized and exported only if it is new, or if its inputs or outputs have changed.
A suite whose module sets `ON_MUST_PASS_LISTS = False` is left out.
"""

import argparse
import dataclasses
import functools
import gc
import importlib
import json
import lzma
import sys
from collections.abc import Iterator
from fnmatch import fnmatchcase
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from harness import Case, Result, Verdict
from harness.certification import must_pass
from harness.certification.fingerprint import (
    Fingerprint,
    fingerprint,
    rounded,
    total_bound,
    total_pytorch_error,
)
from harness.core.heavy_imports import heavy_imports
from harness.core.settings import Settings, mixed_seed
from harness.core.toolchain import toolchain
from harness.core.verdicts import Failure, Stage
from harness.graphs.model import ModelUnderTest
from harness.graphs.tensors import to_values
from harness.interfaces.backend import Backend
from harness.interfaces.registry import load_target
from harness.interfaces.target import Target
from harness.judging.bundle import FORWARD, Bundle, InputSet, Provenance
from harness.judging.judge import judge
from harness.judging.rules import EXACT
from harness.lowering.stages import Export, Quantize, RunEager
from harness.lowering.state import LoweringState
from harness.references.expected import expected_outputs
from harness.references.references import Buffers, call_afresh
from harness.results.exceptions import VerdictError
from harness.results.recording import Identity
from harness.suites.dtypes.cells import Cell
from harness.suites.dtypes.declines import find_decline
from harness.testing.case_run import CaseRun
from harness.testing.chain import Chain

SEED = 0
Entry = dict[str, Any]
# The cases whose scratch is beyond the SRAM of their Corstone, with those targets. Making the
# list compiles nothing, so they are named here. A run's results show them under `memory`.
LARGE_CASES = {("depthwise_conv", "2d_2x8x198x198_k3_m2_s3"): ("u55_a16w8",)}
# Their first device lacks some kernels, and only a program shows whether a case needs one.
PARTIAL_TARGETS = ("portable",)


class _Exports(Exception):
    pass


class _CannotQuantize(Exception):
    """The quantizer left the whole model in float, as the target declares that it does."""


class _QuantizeRecorder:
    """Stands in for the chain, to learn how a case is quantized."""

    quantizing: dict[str, Any] | None = None

    def quantize(self, quantizer: Any = None, **options: Any) -> "_QuantizeRecorder":
        self.quantizing = {"quantizer": quantizer, "calibration": None, "per_channel": None}
        self.quantizing |= options
        return self

    def export(self) -> None:
        raise _Exports


@dataclasses.dataclass
class _CaseTerms:
    """One case, and what it takes to judge it."""

    case: Case
    seed: int
    quantizing: dict[str, Any] | None
    # Float targets of one precision share them.
    float_bundles: dict[tuple[bool, bool], Bundle | None] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def subject(self) -> ModelUnderTest:
        torch.manual_seed(self.seed)
        subject = self.case._subject()
        return dataclasses.replace(subject, module=subject.module.eval())

    def fingerprint(self) -> Fingerprint | None:
        """None if making the module takes the toolchain, and that fails."""
        try:
            module, examples = self.subject.module, list(self.subject.examples)
        except Failure:
            return None
        changed: Buffers = {}
        first = call_afresh(module, examples[0].arguments, changed)
        if changed or self.case.methods or self.case.calls:
            # Only an export settles a scenario, which is too slow for the other cases.
            state = LoweringState(Backend, lambda: self.subject, self.seed, None, False)
            RunEager()(state)
            examples = state.scenarios.examples
            calls = list(state.scenarios.eager_outputs(examples))
        else:
            calls = [first, *(call_afresh(module, example.arguments) for example in examples[1:])]
        sets = [
            InputSet(
                example.label,
                example.in_range,
                to_values(example.arguments),
                to_values(outputs),
                method=example.method,
                continues=example.continues,
            )
            for example, (_, outputs) in zip(examples, calls, strict=True)
        ]
        return fingerprint(sets)

    def terms(self, target: Target) -> Entry:
        """Work out how the case is judged on `target`, and whether a pass would prove anything."""
        asked, backend = self.quantizing, target.load_backend()
        if asked and (asked["quantizer"] or backend.quantizer(asked["per_channel"])):
            try:
                bundle = self._bundle(target, backend, asked)
            except _CannotQuantize:
                return {"terms": None, "proves_nothing": True}
        else:
            arithmetic = (backend.computes_in_half, backend.tanh_from_exponentials)
            if arithmetic not in self.float_bundles:
                self.float_bundles[arithmetic] = self._bundle(target, backend, None)
            bundle = self.float_bundles[arithmetic]
        if bundle is None:
            return {"terms": None, "proves_nothing": False}
        compiles_tosa = type(backend).tosa_graphs is not Backend.tosa_graphs
        terms = must_pass.Terms(
            [
                (rule.name, rounded(rule.grid.scale, 3) if rule.grid else None)
                for rule in bundle.all_rules
            ],
            "float_model" in bundle.sets[0].references,
            EXACT.name if compiles_tosa else None,
            rounded(total_bound(bundle.sets), 3),
            bundle.by_layer,
            rounded(total_pytorch_error(bundle.sets), 2),
        )
        faultless = judge(bundle, [input_set.expected for input_set in bundle.sets])
        verdict = _reviewed(self.case, target, faultless.verdict, faultless.link)
        return {"terms": dataclasses.asdict(terms), "proves_nothing": verdict.is_skip}

    def _bundle(
        self, target: Target, backend: Backend, quantizing: dict[str, Any] | None
    ) -> Bundle | None:
        """Make a bundle without a program. Returns None if the toolchain fails this early."""
        state = LoweringState(
            lambda: backend, lambda: self.subject, self.seed, self.case.rule, True
        )
        try:
            RunEager()(state)
            if quantizing and (untouched := Quantize(**quantizing)(state).untouched) is not None:
                declared = untouched and all(map(target.cannot_quantize, untouched))
                if declared and not quantizing["quantizer"]:
                    raise _CannotQuantize
                raise Failure(Verdict.LOWERING_ERROR, "The quantizer left the model in float")
            Export()(state)
            expected = expected_outputs(
                state.references(),
                state.scenarios.examples,
                {},
                self.case.rule,
                has_state=bool(state.state_buffers),
            )
        except _CannotQuantize:
            raise
        except Exception as error:
            tqdm.write(
                f"{self.case.id}, {target.name}: no rule is fixed, after {error!r:.200}", sys.stderr
            )
            return None
        rules, provenance = dict(expected.rules), Provenance("", "", "", "", SEED, {}, {})
        return Bundle(b"", expected.sets, rules.pop(FORWARD, ()), provenance, method_rules=rules)


def _reviewed(case: Case, target: Target, verdict: Verdict, link: str | None = None) -> Verdict:
    """Return what the case makes of a verdict. A cell of the dtype matrix restates some."""
    unchecked: Any = Result.model_construct
    fields = {"target": target.name, "toolchain": toolchain(), "delegates": 1, "link": link}
    return case._review(
        unchecked(verdict=verdict, stage=Stage.COMPARE, message="", **fields)
    ).verdict


def _is_unsupported(suite: str, case: Case, target: Target) -> bool:
    """Run the case on the target's first device, and say whether that turns the program away."""
    identity = Identity(case.id, suite, case.id)
    settings = Settings(seed=SEED, devices=(target.devices[0].name,))
    run = CaseRun(target, case._subject, identity, case._requirements(), settings)
    chain = Chain(run, case._methods(), data_file=case.data_file)
    try:
        with chain._verdicts():
            case._take_stages(chain)
        chain.to_executorch().run_method_and_compare_outputs()
    except VerdictError as error:
        # These say nothing of the case, so no list can be made from them.
        if error.result.verdict in (Verdict.NOT_RUN, Verdict.INFRA_ERROR):
            raise
        return error.result.verdict is Verdict.UNSUPPORTED
    return False


def _cases() -> Iterator[tuple[str, str, Case, tuple[str, ...]]]:
    for path in sorted(Path(__file__).parent.glob("test_*.py")):
        module = importlib.import_module(f"harness.suites.{path.stem}")
        if not getattr(module, "ON_MUST_PASS_LISTS", True):
            continue
        for name, test in vars(module).items():
            for mark in getattr(test, "pytestmark", ()) if name.startswith("test") else ():
                for case in mark.kwargs["cases"] if mark.name == "etconform_suite" else ():
                    suite = path.stem.removeprefix("test_")
                    yield f"suites/{path.name}::{name}", suite, case, mark.kwargs["targets"]


def _entry(test: str, suite: str, case: Case, targets: list[Target], known: Entry) -> Entry | None:
    """None for a case that no target has to pass."""
    rehearsal: Any = _QuantizeRecorder()
    try:
        case._take_stages(rehearsal)
    except _Exports:
        pass
    except Failure:
        return None
    if not targets or (isinstance(case, Cell) and not case.binding.facts.allowed):
        return None
    # Its inputs are on each quantizer's own scale, so that no one fingerprint fits every target.
    if case.quantized_io:
        return None
    survey = _CaseTerms(case, mixed_seed(SEED, suite, case.id), rehearsal.quantizing)
    found = survey.fingerprint()
    entry: Entry = {"test": test, "suite": suite, "case": case.id, "on": {}}
    entry |= {"rule": case.rule, "per_channel": case.per_channel}
    on_cpu = "any" if case.on_cpu == "any" else sorted(case.on_cpu)
    entry |= {"delegates": case.delegates, "on_cpu": on_cpu}
    entry["fingerprint"] = found and dataclasses.asdict(found)
    earlier: Entry = {}
    if known and all(known[key] == entry[key] for key in ("rule", "per_channel")):
        before = known["fingerprint"] and Fingerprint(**known["fingerprint"])
        alike = before and found and before.digest == found.digest and before.has_outputs_of(found)
        if alike or before == found:
            earlier, entry["fingerprint"] = known["on"], known["fingerprint"]
    for target in targets:
        declines = isinstance(case, Cell) and find_decline(case.id, target.name, None) is not None
        if (terms := earlier.get(target.name)) is None:
            terms = survey.terms(target)
            if target.name in PARTIAL_TARGETS and _is_unsupported(suite, case, target):
                terms["proves_nothing"] = True
        entry["on"][target.name] = {
            **terms,
            "tier": case._tier_on(target),
            "may_decline": declines and _delegates(target.name),
            "may_not_fit": target.name in LARGE_CASES.get((suite, case.id), ()),
        }
    return entry


@functools.cache
def _delegates(target: str) -> bool:
    return load_target(target, None).load_backend().delegates


def current_list(known: list[Entry]) -> dict[str, Any]:
    """Return today's list as it would be stored, keeping what still holds of `known` entries."""
    built_in = distribution("etconform").entry_points.select(group="etconform.targets").names
    targets = [load_target(name, None) for name in sorted(built_in)]
    by_name = {(entry["test"], entry["case"]): entry for entry in known}
    entries = []
    for test, suite, case, patterns in tqdm(list(_cases()), unit="case", disable=None):
        taking = [
            target
            for target in targets
            if any(fnmatchcase(target.name, pattern) for pattern in patterns)
            and not any(map(target.lacks, case.needs))
        ]
        if entry := _entry(test, suite, case, taking, by_name.get((test, case.id), {})):
            entries.append(entry)
    entries.sort(key=lambda entry: (entry["test"], entry["case"]))
    limits = must_pass.installed_limits()
    content = {"format": must_pass.FORMAT, "seed": SEED, "limits": limits, "cases": entries}
    stored: dict[str, Any] = json.loads(json.dumps(content))
    return stored


def changes(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """Describe the cases that differ between two stored lists, a line for each."""
    before, after = (
        {f"{entry['suite']}/{entry['case']}": entry for entry in stored["cases"]}
        for stored in (old, new)
    )
    lines = [f"removed {name}" for name in before if name not in after]
    lines += [
        f"{'changed' if name in before else 'added'} {name}"
        for name, entry in after.items()
        if entry != before.get(name)
    ]
    return lines + ["changed the table of rules"] * (old.get("limits") != new["limits"])


def main() -> int:
    """Write the next list, amend the newest or check it. Returns the exit status."""
    parser = argparse.ArgumentParser(prog="python -m harness.suites.must_pass", description=__doc__)
    flag: Any = {"action": "store_true"}
    parser.add_argument("--check", **flag, help="write nothing; exit 1 if the list is stale")
    parser.add_argument("--amend", **flag, help="rewrite the newest list, if it was never released")
    parser.add_argument("--afresh", **flag, help="quantize and export every case again")
    options = parser.parse_args()
    newest = max(must_pass.versions(), default=0)
    if options.amend and newest <= must_pass.NEWEST_RELEASED:
        parser.error(f"list {newest} has been released, so it cannot change. Leave out --amend")
    old = must_pass.read_stored(newest) if newest else {"cases": []}
    torch.set_num_threads(1)
    with heavy_imports():
        gc.freeze()
        gc.set_threshold(100_000, 20, 100)
        gc.enable()
        new = current_list([] if options.afresh else old["cases"])
        gc.unfreeze()
    if not (found := changes(old, new)):
        print(f"List {newest} is up to date")
        return 0
    print("\n".join(found))
    if options.check:
        print(f"List {newest} is stale. Run: ./run {parser.prog}")
        return 1
    path = must_pass.list_path(newest if options.amend else newest + 1)
    text = json.dumps(new, sort_keys=True, separators=(",", ":"))
    path.write_bytes(lzma.compress(text.encode()))
    print(f"Wrote {path}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
