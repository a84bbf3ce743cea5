"""A graph prints as notation, and an explanation shows it after each pass."""

import numpy as np
import pytest

import semigemm as sg
from semigemm.problem.copies import copying
from semigemm.problem.graph import Either
from semigemm.problem.operands import Array
from semigemm.problem.printing import printed_statement

A, x, p = np.arange(1.0, 10).reshape(3, 3), np.arange(1.0, 4), np.arange(3)


def written(text, semiring=None, **operands):
    """The printed statements, without the last line's `return`."""
    return sg.compile(text, semiring=semiring).explain(**operands).passes["as written"].splitlines()[:-1]


@pytest.mark.parametrize(
    "term",
    [
        "x[i] - (x[j] - A[i,j]) - x[j]",
        "x[i] / (x[j] * A[i,j]) + (x[i] + 1.0) * x[j]",
        "(-x[i])**3.0 - -x[j]**(x[i] - 1.0) + (x[i]**x[j])**0.5",
        "where((x[i] < x[j]) == (A[i,j] > 4.0), x[i], -2.0)",
        "where(~((x[i] < 2.0) | (x[j] < 2.0)) & (A[i,j] != 5.0), exp(x[i]), x[j] % 2.0)",
    ],
)
def test_a_printed_term_means_what_was_written(term):
    text = f"y[i,j] := {term}"
    operands = {name: array for name, array in (("A", A), ("x", x)) if f"{name}[" in term}
    (line,) = written(text, **operands)
    np.testing.assert_array_equal(
        sg.contract(line.replace("'", ""), **operands), sg.contract(text, **operands)
    )


@pytest.mark.parametrize(
    ("text", "semiring", "operands", "expected"),
    [
        (
            "y[i] := A[i,k] * x[k] |> sqrt",
            "min_plus",
            {"A": A, "x": x.astype("float32")},
            ["(min) y'[i] := A[i,k] + float64(x[k]) |> sqrt(_)  (i in 0:3, k in 0:3)  # float64"],
        ),
        (
            "s := x[i] * x[i]",
            "max_min",
            {"x": x},
            ["s' := x[i] * x[i]  (i in 0:3)  # float64; over max_min"],
        ),
        (
            "s := x[p[i]]",
            None,
            {"x": x, "p": p},
            [
                "s' := x[min(max(p[i], 0), 2)]  (i in 0:3)  # float64",
                "    raise OutOfBoundsError if ~((0 <= p[i]) & (p[i] < 3))",
            ],
        ),
    ],
)
def test_a_statement_shows_its_types_ranges_and_checks(text, semiring, operands, expected):
    assert written(text, semiring, **operands) == expected


def test_a_mask_follows_its_factor():
    (line,) = written("y[i] := x[pad(i+1,0,1)] (i in 0:3)", x=x)
    assert " if " in line.partition("  (i in")[0]
    assert "(i + 1 < 3)" in line


def test_a_choice_prints_both_branches():
    old, new, risk = Array.contiguous("old", "float32", ()), *(Array("a b", "float32", (), ()),) * 2
    either = Either(risk._replace(name="risk"), 1, (copying(old, new, ":="),), (), (new,))
    assert printed_statement(either) == "if risk <= 1:\n    `a b` := old  # float32\nelse:\n    pass"


def test_an_explanation_shows_the_passes_that_change_the_graph():
    program = sg.compile("""
        D[i,j] := (X[i,k] - X[j,k])**2
        (min) d[i] := D[i,j]
        (argmin) label[i] := D[i,j]
        return d, label
    """)
    assert list(program.explain(X=A).passes) == ["as written", "sharing"]
    explanation = program.explain(X=np.zeros((2000, 3)))
    reader, inner, returned = explanation.passes["blocks"].splitlines()
    assert reader.startswith("(min) d'[i] := `D'#1`[i,j]") and reader.endswith("winners in `#arg j of d'`")
    assert inner.startswith("    with `D'#1`[i,j] := (X[i,`k#1`] - X[j,`k#1`])**2.0")
    assert returned == "return d', `#arg j of d'`"
    assert "<summary>graph</summary>" in explanation._repr_html_()


def test_a_part_that_is_used_twice_is_printed_once():
    assert len("".join(written("s := x[i]" + " |> _ * _" * 40, x=x))) < 2000


def test_a_recurrence_prints_its_order_its_pieces_and_what_it_keeps():
    passes = sg.compile("s[0] := x[0];  s[i] := s[i-1] + x[i];  last := s[2]").explain(x=x).passes
    heading, order, first, *_, kept, reader, _ = passes["as written"].splitlines()
    assert (heading, kept) == ("recurrence:", "    keep s'")
    assert order.endswith("in order of (i)")
    assert first.startswith("    s'[i] := x[0]")
    assert reader.startswith("last' := s'[2]")
    assert "keep `s' part 0` = s'[i] if " in passes["taps"]
