"""The one expression node. Nodes are interned: equal expressions are the same object."""

import os
import threading
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")
_LONGEST_REPR = 2000


class Expr:
    """An operation on `args`, or a leaf that holds a `value`. Compare expressions with `is` or `==`.

    The leaves are `const` (a number), `var` (a name), `index` (a loop index's name), `scalar` (the name
    of a number given with each call), `size` (a label and an integer that kernels receive as data) and
    `load` (an array, with its subscripts as `args`). Kernels have their own: see `planning.step`.
    """

    __slots__ = ("__weakref__", "args", "dtype", "op", "value")
    op: str
    args: tuple["Expr", ...]
    dtype: str
    value: Any

    def __reduce__(self) -> tuple[Any, ...]:
        return node, (self.op, self.args, self.dtype, self.value)

    def __repr__(self) -> str:
        """Cut off when it is long, since each reuse of a node may double the text."""

        def shown(expr: Expr, args: list[str]) -> str:
            if expr.op in ("const", "var", "index", "scalar"):
                return str(expr.value)
            parts = [] if expr.value is None else [repr(expr.value)]
            text = f"{expr.op}({', '.join([*parts, *args])})"
            return text if len(text) <= _LONGEST_REPR else text[:_LONGEST_REPR] + "…"

        return fold([self], shown)[0]


_interned: WeakValueDictionary[Hashable, Expr] = WeakValueDictionary()
_lock = threading.RLock()


def _renew_lock() -> None:
    """A forked child needs its own lock, since another thread of its parent may have held the old one."""
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


def node(op: str, args: tuple[Expr, ...], dtype: str, value: Hashable = None) -> Expr:
    """The expression with exactly these parts. `scalar.build.apply` also checks and converts types."""
    key = (op, args, dtype, repr(value) if op == "const" else value)  # repr tells -0.0 from 0.0
    with _lock:
        expr = _interned.get(key)
        if expr is None:
            expr = Expr()
            expr.op, expr.args, expr.dtype, expr.value = op, args, dtype, value
            _interned[key] = expr
    return expr


def var(name: str, dtype: str) -> Expr:
    return node("var", (), dtype, name)


def variables(prefix: str, dtypes: Iterable[str]) -> tuple[Expr, ...]:
    """The variables `prefix0`, `prefix1`, … with these dtypes."""
    return tuple(var(f"{prefix}{at}", dtype) for at, dtype in enumerate(dtypes))


def walk(roots: Iterable[Expr], stop: Callable[[Expr], bool] | None = None) -> list[Expr]:
    """Every distinct node under `roots`, arguments first. Nodes that `stop` accepts are not entered."""
    order, seen = [], set()
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        expr, entered = pending.pop()
        if entered:
            order.append(expr)
        elif expr not in seen:
            seen.add(expr)
            pending.append((expr, True))
            if not (stop and stop(expr)):
                pending.extend((arg, False) for arg in reversed(expr.args))
    return order


def fold(
    roots: Iterable[Expr], visit: Callable[[Expr, list[T]], T], stop: Callable[[Expr], bool] | None = None
) -> tuple[T, ...]:
    """`visit(node, results of its arguments)`, once a node, bottom up. A stopped node gets no results."""
    roots = tuple(roots)
    results: dict[Expr, T] = {}
    for expr in walk(roots, stop):
        results[expr] = visit(expr, [] if stop and stop(expr) else [results[arg] for arg in expr.args])
    return tuple(results[root] for root in roots)


def indices_in(roots: Iterable[Expr]) -> tuple[str, ...]:
    """The names of the loop indices under `roots`, in order of appearance."""
    return tuple(expr.value for expr in walk(roots) if expr.op == "index")


def is_load(expr: Expr) -> bool:
    return expr.op == "load"


def loads_in(roots: Iterable[Expr]) -> list[Expr]:
    """Every load under `roots`, those in another's subscripts included."""
    return list(filter(is_load, walk(roots)))


def valued_loads(roots: Iterable[Expr]) -> list[Expr]:
    """The loads that are used as values, rather than inside a subscript."""
    return list(filter(is_load, walk(roots, is_load)))
