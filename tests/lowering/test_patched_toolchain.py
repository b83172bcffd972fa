"""A verdict is that of the toolchain as it is now, whatever the cache holds."""

import contextlib
import functools
import importlib
import json
import os
import subprocess
import sys
import types
from unittest import mock

import pytest
import torch

from harness import Tester, VerdictError, check
from harness.lowering.snapshot import Snapshot
from tests.modules import Call, randn
from tests.support import BIN, ROOT, run


def add():
    return Call(torch.add), (randn(2, 8), randn(2, 8) * 2)


@pytest.fixture
def visitors():
    from executorch.backends.xnnpack.operators import node_visitor, op_add, op_sub

    registry = node_visitor._node_visitor_dict
    return types.SimpleNamespace(
        registry=registry,
        add=registry["aten.add.Tensor"],
        sub=registry["aten.sub.Tensor"],
        op_add=op_add,
        op_sub=op_sub,
    )


def own_function(visitors):
    def subtract(self, *arguments):
        return visitors.sub.define_node(self, *arguments)

    return subtract


def own_visitor(visitors):
    class Wrong(visitors.sub):
        target = "aten.add.Tensor"

    return mock.patch.dict(visitors.registry, {Wrong.target: Wrong})


PATCHES = {
    "function": lambda v: mock.patch.object(v.add, "define_node", own_function(v)),
    "autospec": lambda v: mock.patch.object(
        v.add, "define_node", autospec=True, side_effect=own_function(v)
    ),
    "partialmethod": lambda v: mock.patch.object(
        v.add, "define_node", functools.partialmethod(own_function(v))
    ),
    "the toolchain's function": lambda v: mock.patch.object(
        v.add, "define_node", v.sub.define_node
    ),
    "the toolchain's class": lambda v: mock.patch.object(v.op_add, "XNNAdd", v.op_sub.XNNSubtract),
    "registry": own_visitor,
}


@pytest.mark.parametrize("name", PATCHES)
def test_a_patch_is_seen_at_once_and_forgotten_when_undone(visitors, name):
    assert check(*add(), "xnnpack")
    with PATCHES[name](visitors):
        assert check(*add(), "xnnpack").verdict == "mismatch"
    after = check(*add(), "xnnpack")
    assert (after.verdict, after.shortcuts) == ("pass", ("cache",))


def test_executorchs_own_testers_are_no_patch():
    for name in ("arm", "samsung", "xnnpack"):
        importlib.import_module(f"harness.upstream.{name}")
    assert check(*add(), "xnnpack")
    assert "cache" in check(*add(), "xnnpack").shortcuts


def test_a_changed_table_is_seen(visitors, monkeypatch):
    assert check(*add(), "xnnpack")
    monkeypatch.delitem(visitors.registry, "aten.add.Tensor")
    assert check(*add(), "xnnpack").verdict == "lowering_error"


def test_a_patch_between_two_stages_is_seen(visitors):
    assert check(*add(), "xnnpack")
    chain = Tester(*add(), "xnnpack").quantize().export().to_edge()
    with PATCHES["function"](visitors), pytest.raises(VerdictError, match="mismatch"):
        chain.partition().to_executorch().run_method_and_compare_outputs()
    assert check(*add(), "xnnpack")


@pytest.mark.parametrize("target", ["cpu", "xnnpack", "tosa_fp"])
def test_every_program_comes_from_the_call_that_users_make(target):
    assert check(*add(), target)
    with mock.patch("executorch.exir.to_edge_transform_and_lower", side_effect=KeyError("broken")):
        assert check(*add(), target).verdict == "lowering_error"


def test_a_pass_that_aborts_only_once_is_a_crash(tmp_path):
    def abort_once(graph):
        with contextlib.suppress(FileExistsError):
            (tmp_path / "ran").touch(exist_ok=False)
            os.abort()
        return torch.fx.passes.infra.pass_base.PassResult(graph, False)

    with pytest.raises(VerdictError, match="crash"):
        Tester(*add()).export().run_passes([abort_once])


FRESH = """
import json, sys
from unittest import mock
from harness import check
from tests.modules import depthwise

def note(**options):
    result = check(*depthwise(), "xnnpack_int8", **options)
    print(json.dumps([result.verdict, result.shortcuts, result.program_sha256]))
"""


def in_a_new_process(code, cache):
    # torch set this one, here, at its first export.
    variables = {name: text for name, text in os.environ.items() if "TORCHINDUCTOR" not in name}
    done = subprocess.run(
        [sys.executable, "-c", FRESH + code],
        env=variables | {"ETCONFORM_CACHE": str(cache)},
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.long
def test_the_shortcut_and_the_cache_serve_only_an_untouched_toolchain(entries):
    # Another target's lowering and device do not count as touching it.
    code = "assert check(*depthwise(), 'tosa_fp'); note(); note(shortcuts=False, cache=False)"
    fast, plain = in_a_new_process(code, entries.parent)
    assert (fast[:2], plain[:2]) == (["pass", ["no_batch_norm_patterns"]], ["pass", []])
    assert fast[2] == plain[2]

    code = """
note()
assert "executorch.exir" not in sys.modules
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import XNNPACKQuantizer
with mock.patch.object(XNNPACKQuantizer, "SUPPORTED_PATTERNS", []):
    note()
"""
    cached, changed = in_a_new_process(code, entries.parent)
    assert cached == ["pass", ["cache", "no_batch_norm_patterns"], fast[2]]
    assert changed == ["lowering_error", [], None]


def test_the_suites_own_imports_leave_the_toolchain_untouched(tmp_path):
    cases = "[abs-float32-cpu or [neg-int32-cpu or add_relu-xnnpack_int8"
    done = run(BIN / "pytest", "-k", cases, f"--report={tmp_path}", cwd=ROOT)
    assert done.returncode == 0, done.stdout
    last = json.loads((tmp_path / "results.jsonl").read_text().splitlines()[-1])
    assert "no_batch_norm_patterns" in last["shortcuts"]


SOURCE = """
import functools
LIMIT = 3
TABLE = {"a": [1, 2], "b": {"c"}}
def scale(x, by=2): return x * by
def other(x, by=2): return x + by
def make(gain): return lambda x: x * gain
doubled, bound = make(2), functools.partial(scale, by=4)
class Config:
    depth = 1
    def __init__(self): self.width = 1
DEFAULT = Config()
"""


@pytest.mark.parametrize(
    "change",
    [
        "LIMIT = 4",
        "LIMIT = 3.0",
        "TABLE['a'].append(3)",
        "TABLE['a'].reverse()",
        "TABLE['b'].add('d')",
        "TABLE['c'] = TABLE.pop('b')",
        "scale.__defaults__ = (3,)",
        "scale.__code__ = other.__code__",
        "doubled.__closure__[0].cell_contents = 3",
        "bound.keywords['by'] = 5",
        "Config.depth = 2",
        "DEFAULT.width = 2",
        "del other",
        "TABLE['__doc__'] = 1",
        "scale.limit = 1",
        "Config.__init__ = other",
    ],
)
def test_a_snapshot_notices_a_change(change):
    def load():
        module = types.ModuleType("compiler")
        exec(SOURCE, vars(module))
        return module, Snapshot({"compiler": module}, ["compiler"])

    (module, before), (_, twin) = load(), load()
    assert (before.is_current(), before.has_foreign_code) == (True, False)
    assert before.digest == twin.digest
    exec(change, vars(module))
    assert not before.is_current()
    assert Snapshot({"compiler": module}, ["compiler"]).digest != before.digest


def test_a_snapshot_outlasts_what_its_walk_leaves_out():
    module = types.ModuleType("compiler")
    exec(SOURCE, vars(module))
    snapshot = Snapshot({"compiler": module}, ["compiler"])
    exec("Config.__slotnames__ = []; __warningregistry__ = {}", vars(module))
    assert snapshot.is_current()
    assert Snapshot({"compiler": module}, ["compiler"]).digest == snapshot.digest
    module.Config.depth = 2
    assert not snapshot.is_current()
