"""einsum's `casting=`, with the dtypes and the arrays that NumPy's own rules do not cover."""

import numpy as np
import pandas as pd
import pytest
import torch

import semigemm as sg
from tests.devices import assert_same
from tests.runtime.test_libraries import Exporter

RULES = ["no", "equiv", "safe", "same_kind", "unsafe"]


@pytest.mark.parametrize(
    ("source", "target", "strictest"),
    [
        (torch.bfloat16, torch.bfloat16, "no"),
        (torch.bfloat16, torch.float32, "safe"),
        (torch.int8, torch.bfloat16, "safe"),
        (torch.bfloat16, torch.float16, "same_kind"),
        (torch.float16, torch.bfloat16, "same_kind"),
        (torch.bfloat16, torch.int32, "unsafe"),
    ],
    ids=str,
)
def test_bfloat16(source, target, strictest):
    x, first = torch.tensor([1, 2], dtype=source), RULES.index(strictest)
    for casting in RULES[:first]:
        for options in {"dtype": target}, {"out": torch.zeros(2, dtype=target)}:
            with pytest.raises(sg.DomainError, match=f"casting='{casting}' does not allow"):
                sg.einsum("i->i", x, casting=casting, **options)
    for casting in RULES[first:]:
        assert torch.equal(sg.einsum("i->i", x, dtype=target, casting=casting), x.to(target))


@pytest.mark.parametrize("kind", [pd.DataFrame, Exporter])
def test_arrays_with_no_dtype_attribute(kind):
    with pytest.raises(sg.DomainError, match="does not allow float64 to become float32"):
        sg.einsum("ij->", kind(np.ones((2, 2))), dtype="float32", casting="safe")


def test_objects_and_long_doubles_are_converted_if_the_rule_allows():
    objects = np.array([1, 2, 300], object)
    assert_same(sg.einsum("i->", objects, dtype="float64", casting="unsafe"), 303, "float64")
    assert_same(sg.einsum("i->", objects.astype(np.longdouble), dtype="float64", casting="same_kind"), 303)
    with pytest.raises(sg.DomainError, match="object cannot become float64"):
        sg.einsum("i->", objects, dtype="float64", casting="same_kind")
    with pytest.raises(OverflowError, match="object cannot become int8"):
        sg.einsum("i->", objects, dtype="int8", casting="unsafe")
