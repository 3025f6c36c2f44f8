"""The cache of compiled neuron programs, and how a compiled program reads its arrays."""

import ctypes

import numpy as np
import pytest

from neuro.engine import llvm
from neuro.engine.emitter import emitted
from neuro.engine.pipeline.compiler import Compiled
from neuro.network.program.program import Program, Step


def answer(number):
    code = llvm.compile_function(f"define i64 @f() {{ ret i64 {number} }}", "f")
    return ctypes.CFUNCTYPE(ctypes.c_int64)(code.address)()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(llvm, "_folder", lambda: tmp_path)
    return tmp_path


def test_the_same_code_is_compiled_once(folder, monkeypatch):
    assert [answer(41), answer(42)] == [41, 42]
    monkeypatch.setattr(llvm, "_object_code", lambda *_: pytest.fail("compiled again"))
    assert [answer(41), answer(42)] == [41, 42]


@pytest.mark.parametrize("kept", [0, 32, 200])
def test_a_file_that_was_cut_short_is_compiled_again(folder, kept):
    answer(7)
    (path,) = folder.iterdir()
    whole = path.read_bytes()
    path.write_bytes(whole[:kept])
    assert (answer(7), path.read_bytes()) == (7, whole)


def test_code_runs_where_no_cache_can_be_written(folder):
    folder.rmdir()
    assert answer(7) == 7


@emitted
def doubled(code, numbers):
    for row in code.range(0, numbers.shape[0]):
        for span in code.spans(0, numbers.shape[1], 8):
            numbers.at(row, 0)[span] *= 2


def test_a_kernel_refuses_an_array_that_it_would_misread():
    numbers = np.arange(38.0).reshape(2, 19)
    with pytest.raises(ValueError, match="doubled was given an array whose last axis is not contiguous"):
        doubled(numbers[:, ::2])
    doubled(numbers[::-1, 1:])
    np.testing.assert_array_equal(numbers, np.arange(38.0).reshape(2, 19) * [1, *[2] * 18])


@pytest.mark.parametrize("view", [np.s_[:3, :2, :11], np.s_[::-2, 1::2, 5:16], np.s_[:3, :2, ::2]])
def test_a_running_sum_reads_any_view_and_remembers_across_tokens(view):
    program = Program((Step("input", value=0), Step("input", value=1), Step("add", (0, 1))), (2, 2))
    levels = np.random.default_rng(0).integers(-99, 99, (6, 4, 22), np.int16)[view]
    sums, token_info = np.zeros((3, 2, 11), np.int32), np.tile([3, 0, 0, 0, 11], (3, 1))
    token_info[:, 1], left_over = range(3), np.full((1, 2, 11), 7)
    compiled = Compiled(program, np.zeros((0, 2, 11), np.int32), [], ["sequence"])
    compiled.run([levels], [sums], token_info, [left_over])
    np.testing.assert_array_equal(sums, levels.cumsum(axis=0))
