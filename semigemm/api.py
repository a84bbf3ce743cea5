"""The public functions of the two notations."""

from collections.abc import Hashable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from semigemm.errors import NotationError
from semigemm.networks.reading import network_in
from semigemm.networks.statements import program_of
from semigemm.networks.tables import labelled_shape
from semigemm.networks.values import MANY_OPERANDS, value_of
from semigemm.notation import parsing
from semigemm.notation.einsum import (
    OUTPUT,
    Subscripts,
    interleaved_sublists,
    interleaved_subscripts,
    operand_name,
    parse_subscripts,
    to_contraction,
)
from semigemm.notation.script import Script, parse_script
from semigemm.program import Program
from semigemm.runtime.casting import cast_operands
from semigemm.runtime.eager import is_compiling, made_once, one_node
from semigemm.runtime.libraries import library_of
from semigemm.runtime.options import NAMES, Options, is_object
from semigemm.runtime.stage import CONTRACTION, Method
from semigemm.semiring.catalogue import DEFAULT, resolve, semirings
from semigemm.semiring.families import Polynomial

_NAMES = frozenset(NAMES)
_PLAIN = frozenset([str, bool, int, type(None)])


def compile(text: str, /, **options: Any) -> Program:
    """Parses one or more statements once, for calling many times."""
    if is_compiling():
        return made_once(compile, (text,), options)
    return program_of(parse_script(text), Options.parse(options))


@one_node
def contract(text: str, /, **operands_and_options: Any) -> Any:
    """Runs one or more statements, and returns the output. A keyword that the text names is an operand.

    >>> sg.contract("C[i,j] := A[i,k] * B[k,j]", A=[[1, 5]], B=[[4], [1]], semiring="max_plus")
    array([[6]])
    """
    program, operands = _statement_call(text, operands_and_options)
    return program(**operands)


@one_node
def argcontract(text: str, /, **operands_and_options: Any) -> tuple[Any, dict[Hashable, Any]]:
    """As `contract`, with the value of each reduced index that won.

    >>> sg.argcontract("y[i] := A[i,k] * x[k]", A=[[1, 5]], x=[4, 1], semiring="max_plus")
    (array([6]), {'k': array([1])})
    """
    program, operands = _statement_call(text, operands_and_options)
    return program.arg(**operands)


@one_node
def einsum(
    subscripts: Any, /, *operands: Any, out: Any = None, order: str = "K", casting: Any = None, **options: Any
) -> Any:
    """`numpy.einsum` over a semiring, with any hashable labels in the interleaved form.

    `optimize` takes what opt_einsum takes, a cotengra tree or an elimination order.

    >>> sg.einsum("ik,kj->ij", [[1, 5]], [[4], [1]], semiring="min_plus")
    array([[5]])
    """
    arguments = (subscripts, *operands)
    if runs_as_tree(arguments, out, order, casting, options):
        value = value_of(network_in(arguments), Options.parse(options))
        if value is not None:
            return value
    program, named = einsum_call(arguments, out, order, casting, options)
    return program(**named)


@one_node
def argeinsum(
    subscripts: Any, /, *operands: Any, out: Any = None, order: str = "K", casting: Any = None, **options: Any
) -> tuple[Any, dict[Hashable, Any]]:
    """As `einsum`, with the value of each reduced label that won: for a network, an optimal assignment."""
    program, named = einsum_call((subscripts, *operands), out, order, casting, options)
    return program.arg(**named)


def cached_program(script: Script, options: Mapping[str, Any], method: Method = CONTRACTION) -> Program:
    """The program of a one-off call, kept so that the next such call is warm."""
    if _PLAIN.issuperset(map(type, options.values())):
        # The name's current meaning is part of the key, since it can be registered again.
        return _from_plain_options(
            script, tuple(options.items()), id(semirings.get(options.get("semiring", ""))), method
        )
    return _from_options(script, Options.parse(options), method)


@lru_cache(maxsize=256)
def _from_plain_options(script: Script, options: Any, semiring: int, method: Method) -> Program:
    return program_of(script, Options.parse(dict(options)), method)


_from_options = lru_cache(maxsize=256)(program_of)


def shape_of(operand: Any, options: Mapping[str, Any]) -> tuple[int, ...]:
    """The shape of an array, a nested list, a number or a tuple-valued semiring's operand."""
    if type(options.get("semiring")) is Polynomial or ("dtype" in options and is_object(options["dtype"])):
        return labelled_shape(operand, Options.parse(options))
    if isinstance(operand, tuple) and operand and resolve(options.get("semiring") or DEFAULT).fields:
        operand = operand[0]
    try:
        if type(sum(shape := tuple(operand.shape))) is int:
            return shape
    except (AttributeError, RuntimeError):
        pass
    # It has no shape, or has unknown or symbolic lengths. Its adapter finds the shape or says what is wrong.
    return library_of(operand).view(operand, "an operand")[0].shape


def runs_as_tree(
    arguments: tuple[Any, ...], out: Any, order: str, casting: Any, options: Mapping[str, Any]
) -> bool:
    """Whether a call of einsum may be one for `networks.values`."""
    is_candidate = (
        len(arguments) > MANY_OPERANDS
        or type(options.get("semiring")) is Polynomial
        or ("dtype" in options and is_object(options["dtype"]))
    )
    return is_candidate and out is None and order in ("K", "C") and casting is None


def _statement_call(text: str, keywords: dict[str, Any]) -> tuple[Program, dict[str, Any]]:
    script = parse_script(text)
    options = {
        name: keywords.pop(name) for name in _NAMES.intersection(keywords) if name not in script.mentions
    }
    return cached_program(script, options), keywords


def einsum_call(
    arguments: tuple[Any, ...], out: Any, order: str, casting: Any, options: dict[str, Any]
) -> tuple[Program, dict[str, Any]]:
    if len(arguments) > MANY_OPERANDS:
        count = len(arguments) - 1 if isinstance(arguments[0], str | bytes) else len(arguments) // 2
        parsing.check_factor_count(
            count, "; a larger network takes no out=, order= or casting=, and best gives its optimum"
        )
    subscripts, operands = _split(arguments)
    if casting is not None:
        operands = cast_operands(operands, options.get("dtype"), out, casting)
    named = dict(zip(map(operand_name, range(len(operands))), operands, strict=True))
    if out is not None:
        named[OUTPUT] = out
    ranks = tuple([len(shape_of(operand, options)) for operand in operands])
    column_major = order not in ("K", "C") and _is_column_major(order, operands)
    statement = to_contraction(
        subscripts, ranks, ":=" if out is None else "=", column_major, casting == "unsafe"
    )
    return cached_program(Script.of(statement), options), named


def _split(arguments: tuple[Any, ...]) -> tuple[Subscripts, tuple[Any, ...]]:
    first = arguments[0]
    if isinstance(first, str | bytes):
        return parse_subscripts(first if isinstance(first, str) else first.decode("latin-1")), arguments[1:]
    return interleaved_subscripts(*interleaved_sublists(arguments)), arguments[: len(arguments) // 2 * 2 : 2]


def _is_column_major(order: Any, operands: tuple[Any, ...]) -> bool:
    if order not in (None, *"CFAKcfak"):
        raise NotationError(f"order must be 'C', 'F', 'A' or 'K', not {order!r}")
    return order in ("F", "f") or (
        order in ("A", "a") and all(isinstance(a, np.ndarray) and a.flags.fnc for a in operands)
    )
