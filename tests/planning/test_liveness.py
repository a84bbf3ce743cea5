"""Each temporary of a plan is held from its first write to its last use, and no longer."""

import numpy as np
import pytest
from scipy.special import logsumexp

import semigemm as sg
from semigemm.planning.liveness import with_lifetimes
from semigemm.planning.nest import temporary
from semigemm.planning.plan import Allocate, Choice, Free, Host, Rebase
from semigemm.problem.operands import Array

X, Y = (Array.contiguous(name, "float64", (4,)) for name in "xy")


def new(name):
    return temporary(name, "float64", (4,))


def copy(source, target):
    return Host((source,), (target,), None)


def outline(plan):
    """`+` for an allocation, `-` for a release, and a dot for any other action."""
    signs = {Allocate: "+", Free: "-"}
    return " ".join(
        signs[type(a)] + ",".join(array.name[1:] for array in a.arrays) if type(a) in signs else "."
        for a in plan
    )


def placed(*plan):
    return with_lifetimes(list(plan), {"x", "y"})


def test_a_chain_holds_two_temporaries_at_a_time():
    s, t, u = map(new, "stu")
    assert outline(placed(copy(X, s), copy(s, t), copy(t, u), copy(u, Y))) == "+s . +t . -s +u . -t . -u"


def test_a_later_write_keeps_the_array_but_a_new_array_of_its_name_does_not():
    s, again = new("s"), new("s")
    assert outline(placed(copy(X, s), copy(s, Y), copy(X, s), copy(s, Y))) == "+s . . . . -s"
    assert outline(placed(copy(X, s), copy(s, Y), copy(X, again), copy(again, Y))) == "+s . . -s +s . . -s"


def test_an_array_lives_while_it_is_used_under_another_name():
    s = new("s")
    moved = s._replace(name="moved")
    assert outline(placed(Rebase("moved", s, 8), copy(X, moved), copy(moved, Y))) == "+s . . . -s"
    assert outline(placed(Rebase("moved", Y, 8), copy(X, moved))) == ". ."


def test_a_choice_holds_what_its_branches_share_and_a_branch_holds_its_own():
    s, t, own, evidence = map(new, ("s", "t", "own", "evidence"))
    choice = Choice(evidence, None, lambda key: [copy(s, own), copy(own, t)], None, (s.name,), (t,))
    plan = placed(copy(X, s), copy(s, evidence), choice, copy(t, Y))
    assert outline(plan) == "+s . +evidence . +t . -s . -t"  # a choice frees its evidence itself
    assert outline(plan[5].branch(0)) == "+own . . -own"


def test_the_unusual_branch_of_a_step_finds_the_intermediates(on):
    a = np.random.default_rng(0).normal(size=(104, 104)) * 500  # too wide a spread for shifted exponentials
    square = logsumexp(a[:, :, None] + a, axis=1)
    found = on.contract("C[i,l] := A[i,j] * A[j,k] * A[k,l]", A=a, semiring="log")
    np.testing.assert_allclose(found, logsumexp(square[:, :, None] + a, axis=1), rtol=1e-12)


def test_a_failed_check_of_a_block_finds_its_witness(on):
    text = "P[i,j] := a[i] + a[j];  s[i] := x[P[i,j]]"
    with pytest.raises(sg.SemigemmError, match="takes the value 398"):
        on.contract(text, a=np.arange(200), x=np.ones(398), memory_limit=100_000)
