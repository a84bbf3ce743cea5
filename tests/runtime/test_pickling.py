"""Semirings and programs reach processes that have never seen their definitions."""

import copy
import math
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

import semigemm as sg
from tests.devices import assert_same, whole_numbers

A, B, C = whole_numbers(0, 3, 20, 20)
PRODUCT = "C[i,j] := A[i,k] * B[k,j]"


@pytest.fixture(scope="module")
def process():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield pool


def widest():
    return sg.Semiring("widest", lambda a, b: a if a > b else b, lambda a, b: min(a, b), -math.inf, math.inf)


def test_a_semiring_of_lambdas():
    restored = pickle.loads(pickle.dumps(widest()))
    assert restored == widest()
    assert (restored.plus(2, 3), restored.times(2, 3)) == (3, 2)


def test_a_program_takes_its_semiring_and_options_along(process):
    program = sg.compile(PRODUCT, semiring=widest(), dtype="float32")
    result = process.submit(program, A=A, B=B).result()
    assert_same(result, np.minimum(A[:, :, None], B).max(1), "float32")


def test_a_program_that_has_run_pickles_as_small_as_a_new_one():
    program = sg.compile("(max) C[i,j] := A[i,k] + B[k,j]")
    before = pickle.dumps(program)
    expected = program(A=A, B=B)
    assert len(pickle.dumps(program)) == len(before)
    assert_same(copy.deepcopy(program)(A=A, B=B), expected)


def test_slices_take_a_function_and_a_scalar_to_another_process(process):
    shift = 2
    result = sg.contract(
        "s := f(A[i,j]) * B[j,k] * (C[k,i] + c)",
        **{"A": A, "B": B, "C": C, "c": 3, "f": lambda x: x - shift},
        **{"semiring": widest(), "executor": process, "memory_limit": 5000},
    )
    assert result == np.minimum(np.minimum(A[:, :, None] - 2, B), C.T[:, None] + 3).max()


def test_an_error_comes_back_from_another_process(process):
    with pytest.raises(sg.ShapeError, match="leaves its axis"):
        sg.contract("s := x[at[i]]", x=A[0], at=np.array([1, 20]), executor=process)


def test_a_tuple_valued_result():
    result = sg.matmul(A[0], B[0], semiring="counting_max_plus")
    assert pickle.loads(pickle.dumps(result))._asdict() == result._asdict()


@pytest.mark.parametrize(("option", "value"), [("stream", 7), ("executor", ThreadPoolExecutor(1))])
def test_what_belongs_to_a_process_is_refused(option, value):
    with pytest.raises(pickle.PicklingError, match=f"{option}= belongs to this process"):
        pickle.dumps(sg.compile(PRODUCT, **{option: value}))
