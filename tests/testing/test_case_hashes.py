import importlib
from collections import OrderedDict

import pytest
import torch
from torch import nn

from harness import Tester
from harness.core.revisions import revisions
from harness.core.verdicts import Failure, Stage
from harness.graphs.case_hashes import module_hash, short_hash
from harness.judging.bundle_files import load_bundle
from harness.lowering.blame import blaming
from harness.lowering.stages import Quantize
from harness.reports.changes_causes import Ingredients, describe_cause
from harness.results.exceptions import VerdictError

X = torch.arange(4.0).reshape(1, 4)


def hash_of(seed=0, slope=0.1, names="ab"):
    torch.manual_seed(seed)
    layers = zip(names, (nn.Linear(4, 2), nn.LeakyReLU(slope)), strict=True)
    return module_hash([torch.export.export(nn.Sequential(OrderedDict(layers)), (X,))])


def test_a_modules_hash_follows_its_weights_and_arguments_but_not_its_names():
    assert hash_of(names="cd") == hash_of() not in (hash_of(seed=1), hash_of(slope=0.2))


def test_hashes_tell_values_and_options_apart():
    values = [X, X + 1, X.T, X.view(torch.int32), X.to_sparse(), Quantize(), Quantize(None, [X])]
    values += [Quantize(per_channel=True), Quantize(per_channel=False)]
    assert len(set(map(short_hash, values))) == len(values)
    assert short_hash(X.clone()) == short_hash(X)


def test_results_and_bundles_say_what_changed(tmp_path):
    def lowered():
        return Tester(nn.Tanh(), (X,), target="cpu").export().to_edge().to_executorch()

    tester = lowered()
    tester.save(tmp_path)
    first = tester.run_method_and_compare_outputs().result
    again = lowered().run_method_and_compare_outputs().result
    given = tester.run_method_and_compare_outputs(inputs=(X + 1,)).result
    bundle = load_bundle(tmp_path)
    assert first.revisions == bundle.provenance.revisions == revisions()
    old = Ingredients.of_result(first)
    assert Ingredients.of_bundle(bundle) == old._replace(device={})
    assert describe_cause(old, Ingredients.of_result(again)) == "only the device changed"
    assert describe_cause(old, Ingredients.of_result(given)) == "the case changed, in its inputs"


def test_a_result_says_that_a_stage_could_not_import():
    def late_import(graph):
        importlib.import_module("no_such_compiler")

    with pytest.raises(VerdictError) as raised:
        Tester(nn.Tanh(), (X,), target="cpu").export().run_passes([late_import])
    assert raised.value.result.import_failed and raised.value.result.case_hashes


@pytest.mark.parametrize("source", ["(", "undefined", "import no_such_module"])
def test_an_error_in_an_import_is_told_from_one_in_generated_code(source, tmp_path, monkeypatch):
    (tmp_path / "late_module.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(Failure) as imported, blaming(Stage.PARTITION):
        importlib.import_module("late_module")
    with pytest.raises(Failure) as generated, blaming(Stage.PARTITION):
        exec(source)
    assert imported.value.import_failed
    assert generated.value.import_failed == source.startswith("import")
