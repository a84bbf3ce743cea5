"""Any text gives a plan or a `SemigemmError`, and a user's names are never taken for code."""

import ast
import keyword
import random
import re
from contextlib import suppress

import numpy as np
import pytest

import semigemm as sg
from tests.devices import On, assert_same, device_named, whole_numbers
from tests.statements import Statement

TOKEN = re.compile(r":=|\+=|\|>|\*\*|[<>=!]=|\w+|\s+|.", re.DOTALL)
WORDS = """
    [ ] ( ) , := = += |> ** * / + - ⊗ ⊕ $ _ : < == & | ~ % // in i j k out A1 A2 0 1 -1 2i i+_ 0.5 1j
    mod( clamp( pad( where( exp max( conj( (max) (*) (logsumexp) [] () inf nan True 1e999 1e-999
    <| i' ′ 2( end -2 [_] 1.5j
    é ² ٣ ' " \\ # {0} ; . __import__('os') **99999999 9**9**9 /0
"""
PIECES = [*WORDS.split(), " ", "\n", "\0", "\ud800", "9" * 19, "9" * 5000, f"(i in 0:{10**19})", "(k in 3:1)"]
ROUNDS = [0, *(pytest.param(seed, marks=pytest.mark.full) for seed in range(1, 40))]


def mutated(rng, text, pieces):
    tokens = TOKEN.findall(text)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        at = rng.randint(0, len(tokens))
        tokens[at : at + rng.randint(0, 2)] = rng.choice(
            [[], [rng.choice(pieces)], rng.sample(tokens, min(1, len(tokens)))]
        )
    return "".join(tokens)


@pytest.mark.parametrize("seed", ROUNDS)
def test_mutated_statements(seed):
    """As far as the generated source, which needs no compiler."""
    rng, accepted = random.Random(seed), 0
    for _ in range(2000):
        statement = Statement(rng.random(), longest=4)
        text = mutated(rng, statement.text, PIECES)
        names = set(re.findall(r"\w+", text))
        operands = {name: value for name, value in statement.keywords.items() if name in names}
        options = {name: value for name, value in statement.keywords.items() if name == "semiring"}
        try:
            source = sg.compile(text, **options).source(**operands)
        except sg.SemigemmError:
            continue
        except Exception as error:
            raise AssertionError(f"{text[:300]!a} {options}") from error
        else:
            ast.parse(source)
            accepted += 1
    assert accepted > 50


@pytest.mark.parametrize("seed", ROUNDS)
def test_mutated_subscripts(seed):
    """What NumPy accepts has the same value. Whatever else is accepted uses labels that it lacks."""
    rng, accepted = random.Random(seed), 0
    pieces = [*"ijkI,,.-> ", "...", "->", "é", "\0", "\n", "$", "1", "\ud800", "ii"]
    for _ in range(1500):
        characters = list(rng.choice(["ik,kj->ij", "...k,k...", "ii,j...->j...", "ij,ji"]))
        for _ in range(rng.randint(1, 3)):
            at = rng.randint(0, len(characters))
            characters[at : at + rng.randint(0, 1)] = rng.choice(["", rng.choice(pieces)])
        text, arrays, expected = "".join(characters), list(whole_numbers(0, 2, 2, 2)), None
        with suppress(ValueError):
            expected = np.einsum(text, *arrays)
        try:
            result = sg.einsum(text, *arrays)
        except sg.SemigemmError:
            assert expected is None or "\0" in text, ascii(text)  # NumPy stops reading at a NUL
        else:
            assert np.array_equal(result, expected) or not re.fullmatch(r"[a-zA-Z,.> -]*", text), ascii(text)
            accepted += 1
    assert accepted > 100


A, B = whole_numbers(1, 3, 4), whole_numbers(2, 4, 2)
PYTHON_WORDS = sorted(set(keyword.kwlist) - {"in", "True", "False"})
NAMES = [
    *(PYTHON_WORDS[at : at + 6] for at in range(0, len(PYTHON_WORDS) - 5, 6)),
    ["Ψ", "α", "行列", "é", "θ", "ж"],
    ["ﬁ", "fi", "ｆｉ", "µ", "μ", "k"],  # Python takes the first three for one name, and the next two
    ["np", "cuda", "numba", "range", "float32", "kernel"],
    ["a0", "b0", "s0", "t0", "x0_ptr", "x0"],
    ["self", "text", "cls", "operands", "options", "__class__"],
    ["out", "semiring_", "check", "stream", "tune", "index"],
    ["maxi", "modulus", "padded", "inner", "e1", "i_"],
    ["C" * 500, "C" * 501, "C" * 502, "i" * 500, "i" * 501, "i" * 502],
]


@pytest.mark.parametrize("names", NAMES, ids=lambda names: " ".join(names)[:40])
@pytest.mark.parametrize("where", ["cpu", "simulator"])
def test_odd_names(where, names):
    for c, a, b, i, j, k in (names, names[::-1]):
        text, operands = f"(max) {c}[{i},{j}] := {a}[{i},{k}] + {b}[{k},{j}]", {a: A, b: B}
        assert_same(On(device_named(where)).contract(text, **operands), (A[:, :, None] + B).max(1))
        assert_same(sg.compile(text)(**operands), (A[:, :, None] + B).max(1))
        assert set(sg.argcontract(text, **operands)[1]) == {k}
        ast.parse(sg.compile(text, device=device_named(where)).source(**operands))


@pytest.mark.parametrize("where", ["cpu", "cuda"])
@pytest.mark.parametrize("escape", ['"""', "'''", "\r", "\n", "\\", "\0", "\f"])
def test_a_semirings_name_stays_text(where, escape):
    name = f"x{escape}\nplanted = 1\n{escape}"
    chosen = sg.Semiring(name, max, min, -np.inf, np.inf)
    source = sg.compile("C[i,j] :=\r\nA[i,k] * B[k,j]", semiring=chosen, device=where).source(A=A, B=B)
    assert "planted" not in {node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)}
    assert_same(sg.matmul(A, B, semiring=chosen), np.minimum(A[:, :, None], B).max(1))
