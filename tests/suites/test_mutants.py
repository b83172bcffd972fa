"""A few of the toolchain's mutants, which benchmarks/mutants.py runs all of."""

import importlib.metadata
import sys

import pytest

from benchmarks.mutants import read_mutants
from tests.support import ON_1_5, ROOT, run

pytestmark = pytest.mark.skipif(ON_1_5, reason="the mutants are edits to ExecuTorch 1.6.0")


def test_every_mutant_applies_to_the_installed_toolchain():
    installed = importlib.metadata.distribution("executorch")
    mutants = read_mutants(["*"])
    assert len({mutant.name for mutant in mutants}) == len(mutants) >= 60
    assert [m.name for m in mutants if m.old not in installed.locate_file(m.file).read_text()] == []


def test_a_broken_quantizer_visitor_and_compiler_are_noticed_through_a_warm_cache():
    names = ("prepare_skips_annotation", "xnnpack_sub_operands_swapped", "vela_input_offsets_*")
    done = run(sys.executable, ROOT / "benchmarks/mutants.py", *names)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "3 of 3 killed"), done
