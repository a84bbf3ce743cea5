"""What a notebook shows, the progress bar, and the command line."""

import math
import operator
from html.parser import HTMLParser

import numpy as np
import pytest

import semigemm as sg
from semigemm.__main__ import main
from semigemm.runtime import cache

MARKUP = '<script>alert("x")</script><img src=x>'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


def chain(length):
    text = f"C[i0,i{length}] := " + " * ".join(f"A[i{at},i{at + 1}]" for at in range(length))
    return text, {"A": np.ones((3, 3))}


@pytest.mark.parametrize(
    ("text", "semiring", "latex"),
    [
        (
            "C[i,j] := A[i,k] * B[k,j]",
            "max_plus",
            r"{C}_{{i},{j}} = \max_{k} \left({A}_{{i},{k}} + {B}_{{k},{j}}\right)",
        ),
        ("s := x[i] * x[i] |> sqrt", None, r"{s} = \sqrt{\sum_{i} {x}_{{i}} \, {x}_{{i}}}"),
        (
            "(min) y[i] := (x[2i+a] - alpha)**2",
            None,
            r"\min_{a} {\left({x}_{2 \, {i} + {a}} - {\alpha}\right)}^{2}",
        ),
        ("y[i'] := x[i',k] |> _ + b[_]", None, r"{y}_{{i'}} = \sum_{k} {x}_{{i'},{k}} + {b}_{{\_}}"),
        ("s := x[i] |> _ * _", None, r"= \square_{1} \cdot \square_{1} \quad \square_{1} = \sum_{i} {x}"),
        (
            "y[i] += a_b[i,k] * x[k]",
            "max_min",
            r"\mathrel{\oplus}= \max_{k} {\mathrm{a\_b}}_{{i},{k}} \otimes {x}_{{k}}",
        ),
        (
            "y[i] := a[i] - (b[i] - i) / 2 (i in 0:n)",
            None,
            r"- \frac{{b}_{{i}} - {i}}{2} \quad 0 \le i \lt {n}",
        ),
    ],
)
def test_a_program_shows_its_formula(text, semiring, latex):
    assert latex in sg.compile(text, semiring=semiring)._repr_latex_()


def test_what_is_shown_grows_in_step_with_the_finalisers():
    def lengths(count):
        program = sg.compile("s := x[i]" + " |> _ * _" * count)
        explanation = program.explain(x=np.ones(3))
        shown = program._repr_latex_(), repr(explanation), explanation._repr_html_(), explanation.source
        return np.array([*map(len, shown), len(repr([step.step.spec for step in explanation.steps]))])

    assert all(lengths(16) < 2.1 * lengths(8))


def test_a_semiring_shows_its_operations():
    text = Page(sg.semirings["counting_max_plus"]._repr_html_()).text
    assert "values: max(a.values, b.values)" in text
    assert "counts: a.counts * b.counts" in text


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(("length", "picture"), [(3, "step 1"), (40, "terms, step by step")])
def test_an_explanation_draws_the_order_the_tiles_and_the_source(device, length, picture):
    text, operands = chain(length)
    explanation = sg.compile(text, semiring="max_plus", device=device).explain(**operands)
    page = Page(explanation._repr_html_())
    assert page.tags.count("svg") == 1 + len(explanation.kernels)
    assert page.tags.count("tr") == length
    assert picture in page.text
    assert "output: 3 × 3" in page.text
    assert explanation.steps[0].launch.sources()[0].strip() in page.text
    assert len(explanation.kernels) <= 4


def test_users_text_stays_text():
    semiring = sg.Semiring(MARKUP, max, operator.add, -math.inf, 0)
    text, operands = chain(3)
    program = sg.compile(text, semiring=semiring)
    for page in Page(semiring._repr_html_()), Page(program.explain(**operands)._repr_html_()):
        assert MARKUP in page.text
        assert not {"script", "img"} & set(page.tags)
    assert "<" not in program._repr_latex_()


@pytest.mark.parametrize(("progress", "shown"), [(True, True), (False, False), (None, False)])
def test_networks_and_closures_show_progress_when_asked(progress, shown, capsys):
    text, operands = chain(12)
    sg.contract(text, **operands, semiring="max_plus", progress=progress)
    assert ("semigemm:" in capsys.readouterr().err) == shown
    sg.closure(np.ones((130, 130)), semiring="min_plus", progress=progress)
    assert ("semigemm:" in capsys.readouterr().err) == shown


def test_info_says_what_works_or_how_to_install_it(capsys):
    main(["info"])
    lines = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines())
    assert lines["cpu"].startswith("works") and np.__version__ in lines["cpu"]
    assert lines["cuda"].startswith(("works", "does not work: "))


def test_clearing_the_cache_spares_other_files(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("SEMIGEMM_CACHE_DIR", str(tmp_path))
    cache.save("kernel", b"code")
    (tmp_path / "thesis.tex").write_text("mine")
    main(["cache"])
    assert f"{tmp_path}: 1 entries" in capsys.readouterr().out
    main(["cache", "--clear"])
    assert f"{tmp_path}: 0 entries" in capsys.readouterr().out
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]
