"""Writes a template as text, so that a graph that holds it means the same in any process."""

import base64
import pickle
import zlib
from dataclasses import replace
from functools import lru_cache, reduce
from typing import Any

from semigemm.errors import NotationError
from semigemm.notation.contraction import Node
from semigemm.notation.script import Script, parse_script
from semigemm.runtime.operations.template import Template
from semigemm.semiring.laws import OF_PLUS, OF_REGROUPING
from semigemm.version import __version__

_LAWS = (*OF_PLUS, *OF_REGROUPING)  # those that a matrix function may rely on, which pickle cannot name


@lru_cache(maxsize=512)
def described(template: Template) -> str:
    method = template.method._replace(laws=tuple(map(_LAWS.index, template.method.laws)))  # type: ignore[arg-type]
    try:
        pickled = pickle.dumps(replace(template, script=_flat(template.script), method=method))
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise NotationError(
            f"PyTorch can trace a call only if its options can be pickled: {error}"
        ) from error
    return f"{__version__} {base64.b64encode(zlib.compress(pickled)).decode()}"


@lru_cache(maxsize=512)
def template_of(description: str) -> Template:
    written_by, _, encoded = description.partition(" ")
    if written_by != __version__:
        raise NotationError(
            f"this graph holds a call of semigemm {written_by}, not {__version__}; export it again"
        )
    flat = pickle.loads(zlib.decompress(base64.b64decode(encoded)))
    method = flat.method._replace(laws=tuple(_LAWS[number] for number in flat.method.laws))
    return replace(flat, script=_script(flat.script), method=method)


def _flat(script: Script) -> Any:
    """The text; or for einsum the statement and its factors, which are too deep a tree to pickle whole."""
    statement = script.statements[0]
    if not statement.is_einsum:
        return script.text
    factors, labels = (
        statement.term.terms("⊗"),
        {name: str(label) for name, label in statement.labels.items()},
    )
    return replace(statement, term=factors[0], labels=labels), factors


def _script(flat: Any) -> Script:
    if isinstance(flat, str):
        return parse_script(flat)
    statement, factors = flat
    product = reduce(lambda a, b: Node("operator", "⊗", b.span, (a, b)), factors)
    return Script.of(replace(statement, term=product))
