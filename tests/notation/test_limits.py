"""What is too large is refused at once, and below the limits the work grows linearly.

Work is counted in Python calls, which unlike time is the same on every run.
"""

import cProfile
import pstats

import numpy as np
import pytest

import semigemm as sg
from tests.devices import assert_same, python

REFUSALS = """
    import itertools, resource
    x, m = np.ones(2), np.ones((2, 2))
    long = np.broadcast_to(1.0, 10**7)
    clique = [item for pair in itertools.combinations(range(70), 2) for item in (m, pair)]
    calls = {
        "long text": lambda: sg.compile("s := x[i]" + " " * 2**21),
        "long subscripts": lambda: sg.einsum("i" + " " * 2**21, x),
        "parentheses": lambda: sg.compile("s := " + "(" * 101 + "x[i]" + ")" * 101),
        "open parentheses": lambda: sg.compile("s := " + "(" * 900_000),
        "functions": lambda: sg.compile("s := " + "abs(" * 101 + "x[i]" + ")" * 101),
        "gathers": lambda: sg.compile("s := " + "x[" * 5000 + "i" + "]" * 5000),
        "signs": lambda: sg.compile("s := " + "-" * 900_000 + "x[i]"),
        "powers": lambda: sg.compile("s := " + "x[i] ** " * 5000 + "2"),
        "factors": lambda: sg.contract("s := " + " * ".join(["x[i]"] * 10_001), x=x),
        "addends": lambda: sg.contract("y[i] := " + "+".join(f"x[i+{at}]" for at in range(3000)), x=long),
        "operands": lambda: sg.einsum("," * 1_000_000, *[1.0] * 1_000_001),
        "interleaved operands": lambda: sg.einsum(*[x, [0]] * 1_000_001),
        "operands with arg": lambda: sg.argeinsum(*[x, [0]] * 10_001),
        "a huge output": lambda: sg.einsum("i,j->ij", long, long),
        "a huge range": lambda: sg.contract("y[i] := i (i in 0:1000000000000000000000)"),
        "a dense network": lambda: sg.einsum(*clique, []),
        "memory_limit": lambda: sg.einsum("i,j->ij", long[:1000], long[:1000], memory_limit=1000),
    }
    resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
    for name, call in calls.items():
        try:
            call()
            print(name, "was accepted")
        except sg.SemigemmError as error:
            if len(str(error)) > 3000:
                print(name, "has a huge message")
        except Exception as error:
            print(name, "raised", type(error).__name__)
    print(len(calls), "tried")
"""


def test_limits_are_refused_within_2_gb():
    assert python(REFUSALS, OPENBLAS_NUM_THREADS=1) == "17 tried"


def test_nesting_just_under_the_limit():
    text = "s := " + "(1 - " * 48 + "abs(" * 48 + "x[i]" + ")" * 96 + " * x[i]"
    assert_same(sg.contract(text, x=np.array([-2.0, 3])), 5)


def test_a_long_flat_sum_is_not_nesting():
    program = sg.compile("y[i] := " + " + ".join(f"x[i] * {n}" for n in range(2, 1500)))
    assert "1499" in program.source(x=np.ones(2))


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_reads_of_one_step_are_limited(device):
    def source(count):
        text = "y[i] := " + " + ".join(f"x[i+{at}]" for at in range(count))
        return sg.compile(text, device=device).source(x=np.ones(1000))

    assert "x255_ptr" in source(256)
    with pytest.raises(sg.NotationError, match="reads 257 different array elements, over the limit of 256"):
        source(257)
    assert_same(sg.contract("(+) y[i] := x[i+a] (a in 0:257)", x=np.ones(258)), [257, 257])


def test_a_deep_gather_is_checked_by_one_survey():
    program = sg.compile("y[i] := x[" + "p[" * 90 + "i" + "]" * 91)
    assert len(program.explain(x=np.ones(3), p=np.arange(3)).steps) == 2


@pytest.mark.parametrize(("p", "q", "blamed"), [([0, 5], [0, 1], "x"), ([0, 5], [1, 7], "p")])
def test_the_innermost_faulty_level_of_a_gather_is_blamed(on_any, p, q, blamed):
    with pytest.raises(IndexError, match=f"this subscript of {blamed} leaves its axis"):
        on_any.contract("y[i] := x[p[q[i]]]", x=np.ones(2), p=np.array(p), q=np.array(q))


def test_a_refused_plan_says_what_it_needs():
    with pytest.raises(sg.SemigemmError, match="needs 8,000,000 bytes, over memory_limit=1,000"):
        sg.einsum("i,j->ij", np.ones(1000), np.ones(1000), memory_limit=1000)


def chain(count):
    return "s := " + " * ".join(f"m[i{at},i{at + 1}]" for at in range(count))


def star(count):
    return "s := " + " * ".join(f"m[hub,i{at}]" for at in range(count))


def long_sum(count):
    return "y[i] := " + " + ".join(f"m[i,0] * {at}" for at in range(count))


def calls_to_plan(text):
    with cProfile.Profile() as profile:
        assert sg.compile(text).explain(m=np.ones((2, 2))).steps
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize("statement", [chain, star, long_sum])
def test_ten_times_the_text_is_about_ten_times_the_work(statement):
    calls_to_plan(statement(30))  # loads the grammar and the back end
    assert calls_to_plan(statement(1000)) < 20 * calls_to_plan(statement(100))
