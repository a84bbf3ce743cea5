"""The text of programs: how it splits into statements, and what is refused before any operand is seen."""

import cProfile
import pstats
import random

import pytest

import semigemm as sg
from semigemm.frameworks.display.formula import formula
from semigemm.notation.script import parse_script
from semigemm.semiring.catalogue import DEFAULT
from tests.notation.test_fuzz import PIECES, ROUNDS, mutated

DISTANCES, LABELS = "D[i,j] := (X[i,k] - C[j,k])**2", "(argmin) label[i] := D[i,j]"
ATTENTION = """
    S[i,j] := q[i,c] * k[j,c]  # scores
    (logsumexp) Z[i] := S[i,j];  o[i,e] := exp(S[i,j] - Z[i]) * v[j+0,e]  (j in 0:n)
    return o, Z
"""


@pytest.mark.parametrize(
    "text",
    [
        f"{DISTANCES}; {LABELS}",
        f"{DISTANCES}\n{LABELS}",
        f"{DISTANCES}\r{LABELS}",
        f"\r\n\t{DISTANCES};\r\n\r\n\t{LABELS};\r\n",
        f"# a := b; (\n  {DISTANCES}  # [ x = 1\n  # return D\n  {LABELS}#",
        "D[i,j]\n:= (X[i,k] # one; two\n - C[j,k])**2\n(argmin)\nlabel[i] :=\nD[i,j]",
    ],
)
def test_text_as_people_type_it(text):
    script = parse_script(text)
    assert [statement.source for statement in script.statements] == [DISTANCES, LABELS]
    assert list(script.mentions) == ["X", "C"]
    assert [statement.gives_position for statement in script.statements] == [False, True]


@pytest.mark.parametrize(
    "sources",
    [
        ["a[i] := x[i] |> f", "(max) s := a[i]"],
        ["a[i] := x[i] *\n(c)", "s := a[i]"],
        ["a[i] := x[i]\n- y[i]\n(i in 0:n)", "h[a[i] == 1,\n0] += a[i]"],
        ["a := x\n== y", "s = a"],
        ["return[i] := x[i]", "s :=\nreturn[i]"],
    ],
)
def test_a_line_continues_a_statement_unless_it_starts_one(sources):
    found = [statement.source for statement in parse_script("\n".join(sources)).statements]
    assert found == [source.replace("\n", " ") for source in sources]


@pytest.mark.parametrize("ending", ["\nreturn b, a", "; return (b, a);", "\nreturn b,\na,  # both\n"])
def test_return(ending):
    assert [node.value for node in parse_script("a := x[i]; b := y[i]" + ending).returns] == ["b", "a"]


def test_what_keywords_may_give():
    script = parse_script("m := x[i]; y[i] += f(x[i+$m+$t]) * µ")
    assert (list(script.mentions), script.positional) == (["x", "y", "f", "t", "µ"], {"t"})
    assert script.aliases == {"μ": "µ"}
    lone = parse_script("x[i] := x[i] * 2")
    lone.check_given(["x"])
    assert list(lone.mentions) == ["x"]


def test_a_name_both_given_and_defined():
    with pytest.raises(sg.NotationError) as error:
        parse_script("a := x[i]\nµ := a\ns := µ").check_given(["x", "μ"])
    assert str(error.value).splitlines()[:3] == [
        "µ is both given by keyword and defined by :=",
        "    line 2: µ := a",
        "            ^",
    ]


@pytest.mark.parametrize(
    ("marked", "message"),
    [
        ("a := ‸b\n‸b := x\nc := a + b", "b is used before it is defined"),
        ("a[i] := ‸a[i] * 2\ns := a[i]", "this reads the very cell of a that it defines"),
        ("‸dist := x\ns := dst", r"dist is never used \(is it misspelt as dst"),
        ("a := x\n‸b := a\nreturn a", "b is never used"),
        ("‸a := x\n‸a := y\ns := a", "a is defined twice"),
        ("‸a := x\n‸a += y", r"both defined by := and written by \+="),
        ("‸exp := x\ns := exp + ‸exp(x)", "used as a function"),
        ("(argmax) ‸best := x[i]\ns := y[‸best]\nreturn s, best", r"write \$best"),
        ("a := x\nreturn a, ‸x", "x is returned, but no statement defines it"),
        ("a := x\nreturn ‸a, ‸a", "a is returned twice"),
        ("a := x\n‸return a\nb := a", "return must come last"),
        ("a := x +‸\nb := a", "found the end of the line"),
        ("a := x\nb := a ‸c := b", "found 'c'"),
        ("a := x\n(‸best) b := a", "unknown reducer"),
        ("\n(‸argmin) s := x[‸i,‸j]\nt := s", "exactly one index, but 2"),
        ("(‸argmax) s[i] := x[i]\nt := s[i]", "exactly one index"),
        ("a := x\n(‸argmax) ‸s = x[i] * a", "takes := and not ="),
        ("a := x\n(argmax) s := x[i] * a |> ‸abs", "takes no finaliser"),
    ],
)
def test_errors_show_their_line_and_a_caret(marked, message):
    """A ‸ stands before each character that must get a caret."""
    with pytest.raises(sg.NotationError, match=message) as error:
        parse_script(marked.replace("‸", ""))
    for number, line in enumerate(marked.split("\n"), 1):
        if "‸" in line:
            first, *others = line.split("‸")
            carets = " " * len(first) + "".join("^".ljust(len(part)) for part in others).rstrip()
            assert f"    line {number}: {line.replace('‸', '')}\n            {carets}" in str(error.value)


@pytest.mark.parametrize("text", ["", " ;\n", "# nothing", "return a"])
def test_a_text_needs_a_statement(text):
    with pytest.raises(sg.NotationError):
        parse_script(text)


def test_the_work_of_parsing_grows_linearly():
    def calls(count):
        text = "\n".join(f"a{n + 1}[i] := a{n}[i]  # step\n + 1" for n in range(count))
        with cProfile.Profile() as profile:
            assert list(parse_script(text).mentions) == ["a0"]
        return pstats.Stats(profile).total_calls

    calls(1)
    assert calls(800) < 2.1 * calls(400)


@pytest.mark.parametrize("seed", ROUNDS)
def test_mutated_scripts(seed):
    rng, accepted = random.Random(seed), 0
    pieces = [*PIECES, *["return", "return ", "\nreturn S", "(argmin)", "\r\n", "\n", ";", "#", "S", "Z"] * 3]
    for _ in range(3000):
        text = mutated(rng, rng.choice([ATTENTION, f"{DISTANCES}\n{LABELS}"]), pieces)
        try:
            script = parse_script(text)
        except sg.NotationError as error:
            assert "^" in str(error), ascii(text)
            continue
        for statement in script.statements:
            assert parse_script(statement.source).statements[0].source == statement.source, ascii(text)
        assert formula(script, DEFAULT).count("$") == 2
        accepted += 1
    assert accepted > 100


def test_a_script_shows_a_formula_for_each_statement():
    rows = formula(parse_script(f"{DISTANCES}; {LABELS}; return label, D"), DEFAULT).split(r"\\")
    assert r"\begin{aligned} & {D}_{{i},{j}} = \sum_{k}" in rows[0]
    assert r"= \operatorname*{arg\,min}_{j} {D}_{{i},{j}}" in rows[1]
    assert r"\textbf{return}\ \mathrm{label}, D \end{aligned}" in rows[2]
