"""The examples in the manual (fenced `pycon` blocks) and in docstrings give what they show."""

import doctest
import importlib
import math
import re

import numpy as np
import pytest

import semigemm as sg
from tests.devices import ROOT

BLOCK = re.compile(r"^```pycon\n(.*?)^```", re.MULTILINE | re.DOTALL)
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def with_examples(*paths):
    return sorted(str(path.relative_to(ROOT)) for path in paths if ">>> " in path.read_text("utf-8"))


def assert_pass(tests):
    runner, report = doctest.DocTestRunner(optionflags=FLAGS), []
    for test in tests:
        runner.run(test, out=report.append)
    assert any(test.examples for test in tests), "no example is in a pycon block or a docstring"
    assert not runner.failures, "".join(report)


@pytest.mark.parametrize("page", with_examples(ROOT / "README.md", *ROOT.glob("docs/*.md")))
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, examples = (ROOT / page).read_text("utf-8"), []
    for block in BLOCK.finditer(text):
        lines_before = "\n" * text.count("\n", 0, block.start(1))
        examples += doctest.DocTestParser().get_examples(lines_before + block[1])
    assert_pass([doctest.DocTest(examples, {"__name__": "__main__"}, page, page, 0, None)])


@pytest.mark.parametrize("path", with_examples(*ROOT.glob("semigemm/**/*.py")))
def test_docstrings(path):
    module = importlib.import_module(path.removesuffix(".py").removesuffix("/__init__").replace("/", "."))
    assert_pass(doctest.DocTestFinder().find(module, extraglobs={"math": math, "np": np, "sg": sg}))
