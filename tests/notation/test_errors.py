"""Bad input is refused with its cause, a caret under the text, and no output touched."""

import re
from itertools import pairwise

import numpy as np
import pytest

import semigemm as sg
from semigemm import DeviceError, DomainError, NotationError, SemiringError, ShapeError
from tests.conftest import has_gpu
from tests.devices import On, assert_same

A, B, x, w = np.ones((3, 4)), np.ones((4, 5)), np.ones(9), np.ones(3)
AB = {"A": A, "B": B}
PRODUCT = "C[i,j] := A[i,k] * B[k,j]"
cpu = On("cpu")


def marked(message):
    """For each caret in the message, the text from there to the end of its line."""
    lines = str(message).splitlines()
    pairs = [(above, line) for above, line in pairwise(lines) if set(line) == {" ", "^"}]
    return [above[match.start() :] for above, line in pairs for match in re.finditer(r"\^", line)]


def test_the_hierarchy():
    for kind in (NotationError, ShapeError, DomainError, SemiringError):
        assert issubclass(kind, sg.SemigemmError) and issubclass(kind, ValueError)
    assert issubclass(DeviceError, sg.SemigemmError)


def test_clashing_lengths():
    with pytest.raises(ShapeError) as caught:
        cpu.contract(PRODUCT, A=A, B=np.ones((5, 2)))
    assert str(caught.value).splitlines() == [
        "index k has length 4 in A but 5 in B",
        "    C[i,j] := A[i,k] * B[k,j]",
        "                  ^      ^",
        "    A has shape (3, 4); B has shape (5, 2)",
    ]


POINTED = [
    # text, keywords, error, the text at a caret, words of the message
    ("C[i,j] := A[i,k] * * B[k,j]", AB, NotationError, "* B", ["expected", "found"]),
    ("C[i,j] := A[i,k * B[k,j]", AB, NotationError, "", ["expected", "]"]),
    ("C[i,j] := A[i,k] B[k,j]", AB, NotationError, "B[", ["expected"]),
    ("C[i,j] := A[i,k] ? B[k,j]", AB, NotationError, "?", ["?"]),
    ("C[i,j] A[i,k]", {"A": A}, NotationError, "A[", [":="]),
    ("(median) y[i] := A[i,k]", {"A": A}, NotationError, "median", ["max"]),
    (PRODUCT, {"A": A}, NotationError, "B[", ["B"]),
    ("y[i] := alpha * x[i]", {"x": x}, NotationError, "alpha", ["alpha"]),
    ("y[i] := expp(x[i])", {"x": x}, NotationError, "expp", ["expp"]),
    ("y[i] := exp(x[i], x[i])", {"x": x}, NotationError, "exp", ["1", "2"]),
    ("y[i] := x[i] + _", {"x": x}, NotationError, "_", ["_"]),
    ("y[i] := A[i,k] |> _ + A[i,k]", {"A": A}, NotationError, "", ["k"]),
    ("y[i] := x[i*i]", {"x": x}, NotationError, "", []),
    ("y[i] := x[i+0.5]", {"x": x}, NotationError, "", ["integer"]),
    ("C[i,j] = A[i,k] * B[k,j]", AB, NotationError, "C[", ["C"]),
    ("H[mod(n)] := w[n]", {"w": w}, NotationError, "mod", ["+="]),
    ("H[bin[n]] := w[n]", {"bin": [2, -3, 0], "w": w}, IndexError, "bin", ["-3"]),
    ("y[i] := A[i]", {"A": A}, ShapeError, "A[", ["(3, 4)"]),
    ("y[i] := A[i,i]", {"A": A}, ShapeError, "i]", ["3", "4"]),
    ("y[i] := A[i,k] * B[k,i]", {"A": A, "B": np.ones((4, 1))}, ShapeError, "i]", ["3", "1"]),
    ("C[i,j] = A[i,k] * B[k,j]", {**AB, "C": np.ones((3, 4))}, ShapeError, "j]", ["4", "5"]),
    ("C[i,j] := w[i]", {"w": w}, sg.SemigemmError, "j]", ["j", "range"]),
    ("y[i] := x[mod(i+a)] * w[a]", {"x": x, "w": w}, sg.SemigemmError, "i", ["range"]),
    ("y[i] := x[i-a] * w[a]", {"x": x, "w": w}, sg.SemigemmError, "i]", ["i+_"]),
    ("y[i] := x[i+1] * x[i] * w[i]", {"x": x, "w": w}, ShapeError, "i]", ["9", "3"]),
    ("y[i] := A[i,4]", {"A": A}, IndexError, "4", ["4"]),
    ("y[i] := A[i,-5]", {"A": A}, IndexError, "-5", ["-5", "(3, 4)"]),
    ("y[i] := A[i,-1]", {"A": A[:, :0]}, IndexError, "-1", ["-1", "(3, 0)"]),
    ("y[i] := A[i,0-1]", {"A": A}, IndexError, "", ["-1", "literal"]),
    ("y[i] := A[i,$c]", {"A": A, "c": -1}, IndexError, "", ["-1", "literal"]),
    ("y[i] := A[i,-1.0]", {"A": A}, NotationError, "-1.0", ["integer"]),
    ("y[i,-1] := x[i]", {"x": x}, NotationError, "-1", ["length", "+="]),
    ("y[i] := A[i,$c]", {"A": A, "c": 7}, IndexError, "", ["7"]),
    ("y[i] := x[i+a] * w[a] (i in 0:8)", {"x": x, "w": w}, IndexError, "", ["9"]),
    # Other languages' spellings
    ("y[i] := A[i,end]", {"A": A}, NotationError, "end", ["-1"]),
    ("y[i] := A[i,end-1]", {"A": A}, NotationError, "end", ["-2"]),
    ("(max) y[i] := A[i,begin]", {"A": A}, NotationError, "begin", ["write 0"]),
    ("A[i,end] = w[i]", {"A": A, "w": w}, NotationError, "end", ["-1"]),
    ("C[i,j] := 1j * A[i,j]", {"A": A}, NotationError, "1j", ["im=1j", "1*j"]),
    ("C[i,j] := exp(-2.5e0j ** 2 * A[i,j])", {"A": A}, NotationError, "2.5", ["2.5e0*im"]),
    ("y[j] := A[i,j] |> _ * 2j", {"A": A}, NotationError, "2j", ["im=1j"]),
    ("y[i] := 1J * x[i]", {"x": x}, NotationError, "1J", ["im=1j"]),
    ("y[i] := A[i,_]", {"A": A}, ShapeError, "_", ["length 1", "write 0"]),
    ("y[i] := z' * x[i]", {"x": x, "z": 1j}, NotationError, "z'", ["conj(z)"]),
    ("y[i] := x[i]'", {"x": x}, NotationError, "'", ["conj(z)"]),
    ("y[i] := A[i,:]", {"A": A}, NotationError, ":]", ["no slices"]),
    ("y[i] := x[i] (i in 0:9) (i in 0:9)", {"x": x}, NotationError, "i in", ["two ranges"]),
    ("y[i,j] := x[p[i]+j]", {"x": x, "p": [0]}, NotationError, "j]", ["(j in 0:n)", "x.shape[0] - p.max()"]),
    # The two traps
    (
        "C[i,j] := A[i,k] * B[k,j] + w[i]",
        {**AB, "w": w, "semiring": "max_plus"},
        NotationError,
        "",
        ["mul", "⊗"],
    ),
    ("y[i] := log(2 * A[i,k])", {"A": A, "semiring": "max_plus"}, NotationError, "", ["mul", "⊗"]),
    ("y[i] := A[i,j] * v[j] + w[i]", {"A": A, "v": np.ones(4), "w": w}, NotationError, "w[", ["|> _ + w[i]"]),
    ("y[i] := A[i,j] - w[p[i]]", {}, NotationError, "w[", ["|> _ + w[p[i]]", "(+)"]),
    ("y[i] := A[i,j] * v[j] + b", {"A": A, "v": A[0], "b": 2.0}, NotationError, "b", ["|> _ + b", "each j"]),
    ("y[i] := A[i,j] * v[j] + b", {"A": A, "v": A[0], "b": np.array(2.0)}, NotationError, "b", ["(+)"]),
    ("y[i] := 1.5 - A[i,j] * exp(v[j]) / w[i]", {}, NotationError, "1.5", ["|> _ + 1.5"]),
    ("y[i] := mul(A[i,j], v[j]) ⊕ sqrt($b)", {}, NotationError, "b", ["each j"]),
    ("y[i] := (A[i,j] * v[j] + w[i]) / 2", {}, NotationError, "w[", ["each j"]),
    ("y[i] := -alpha * 2(A[i,j] * v[j] + 1) * sqrt(n)", {}, NotationError, "1)", ["each j"]),
    ("y[i] := A[i,j] * v[j] + 2 * (A[i,j] - w[i])", {}, NotationError, "w[", ["each j"]),
]


@pytest.mark.parametrize(
    ("text", "keywords", "kind", "place", "words"), POINTED, ids=[row[0] for row in POINTED]
)
def test_error_with_a_caret(text, keywords, kind, place, words):
    with pytest.raises(kind) as caught:
        cpu.contract(text, **keywords)
    message = str(caught.value)
    assert isinstance(caught.value, sg.SemigemmError)
    assert text in message
    assert any(rest.startswith(place) for rest in marked(message)), message
    assert all(word in message.replace(text, "") for word in words), message


REFUSED = [
    ("", {}, NotationError, "expected"),
    (PRODUCT, {**AB, "semirng": "max_plus"}, NotationError, "semirng"),
    (PRODUCT, {**AB, "semiring": "maxplus"}, SemiringError, "(?s)maxplus.*max_plus"),
    (PRODUCT, {**AB, "semiring": 3}, SemiringError, "3"),
    ("(max) " + PRODUCT, {**AB, "semiring": "max_plus"}, NotationError, "semiring"),
    (PRODUCT, {**AB, "device": "tpu"}, sg.SemigemmError, "tpu"),
    (PRODUCT, {**AB, "device": "cuda:x"}, sg.SemigemmError, "cuda:x"),
    (PRODUCT, {**AB, "memory_limit": -1}, sg.SemigemmError, "memory_limit"),
    (PRODUCT, {**AB, "memory_limit": "a lot"}, sg.SemigemmError, "memory_limit"),
    (PRODUCT, {**AB, "dtype": "U3"}, DomainError, "str|U3"),
    (PRODUCT, {**AB, "dtype": "nonsense"}, DomainError, "nonsense"),
    (PRODUCT, {"A": A.astype(object), "B": B}, DomainError, "object"),
    (PRODUCT, {"A": A, "B": np.zeros((4, 5), "M8[s]")}, DomainError, "datetime"),
    (PRODUCT, {"A": None, "B": B}, DomainError, "A is a NoneType"),
    (PRODUCT, {"A": [[1, 2], [3]], "B": B}, sg.SemigemmError, "A"),
    (PRODUCT, {"A": A + 1j, "B": B, "semiring": "max_plus"}, DomainError, "complex"),
    ("y[n] := x[w[n]]", {"x": x, "w": w}, DomainError, "integer"),
    ("y[i] := A[i,$c]", {"A": A, "c": 1.5}, sg.SemigemmError, "integer"),
    ("y[i] := x[i] * alpha", {"x": x, "alpha": w}, sg.SemigemmError, "alpha"),
    ("y[i] := f(x[i])", {"x": x, "f": 3}, sg.SemigemmError, "f"),
    ("y[i] = x[i]", {"x": x, "y": [0.0] * 9}, sg.SemigemmError, "y"),
    ("y[i] = x[i]", {"x": x, "y": np.frombuffer(bytes(72))}, sg.SemigemmError, "read-only|writable"),
]


@pytest.mark.parametrize(("text", "keywords", "kind", "cause"), REFUSED, ids=[row[3] for row in REFUSED])
def test_refusal_names_its_cause(text, keywords, kind, cause):
    with pytest.raises(kind, match=cause):
        sg.contract(text, **keywords)


def test_the_caret_is_under_the_right_line():
    with pytest.raises(NotationError) as caught:
        sg.compile("C[i,j] :=\n  A[i,k] *\n  / B[k,j]")
    assert marked(caught.value) == ["/ B[k,j]"]


def test_a_program_takes_no_options():
    with pytest.raises(NotationError, match="semiring"):
        sg.compile(PRODUCT)(**AB, semiring="max_plus")


@pytest.mark.parametrize("position", [-1, 3, 2**32])
@pytest.mark.parametrize("text", ["out[n] = w[at[n]]", "out[at[n]] += w[n]"])
def test_gathers_and_scatters_are_bounds_checked(on_any, text, position):
    out = np.full(3, 7.0)
    with pytest.raises(IndexError, match=str(position)) as caught:
        on_any.contract(text, out=out, w=w, at=np.array([0, position, 1]))
    assert isinstance(caught.value, ShapeError)
    assert_same(out, [7, 7, 7])


def test_a_warm_program_still_checks_its_data(device):
    program = sg.compile("out[n] = w[at[n]]", device=device)
    out, at = np.zeros(3), np.array([2, 1, 0])
    assert_same(program(out=out, w=np.arange(3.0), at=at), [2, 1, 0])
    at[1] = 3
    with pytest.raises(IndexError):
        program(out=out, w=w, at=at)


def test_a_warm_program_still_checks_that_its_output_is_writable():
    program, y = sg.compile("y[i] = x[i]"), np.zeros(9)
    program(y=y, x=x)
    y.flags.writeable = False
    with pytest.raises(sg.SemigemmError, match=r"read-only|writable"):
        program(y=y, x=2 * x)
    assert_same(y, x)


def test_a_missing_gpu_is_an_error_and_not_a_fallback():
    out = np.zeros((3, 5))
    with pytest.raises(DeviceError, match=r"(?i)cuda"):
        sg.matmul(A, B, out=out, device="cuda:99" if has_gpu() else "cuda")
    assert not out.any()


@pytest.mark.gpu
def test_operands_on_different_devices():
    import cupy

    with pytest.raises(DeviceError, match=r"(?s)cpu.*cuda|cuda.*cpu"):
        sg.contract(PRODUCT, A=cupy.asarray(A), B=B)
