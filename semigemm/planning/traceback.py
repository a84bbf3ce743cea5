"""Recovers a network's whole optimal assignment from the winners that each step recorded."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from semigemm.planning.lowering import lower
from semigemm.planning.nest import elementwise
from semigemm.planning.plan import Host, Plan, Settings
from semigemm.problem.operands import Array
from semigemm.problem.problem import Problem, arg_outputs
from semigemm.scalar.affine import index, size
from semigemm.scalar.build import apply, cast, where
from semigemm.scalar.evaluate import evaluate
from semigemm.scalar.expr import Expr, walk


class Table(NamedTuple):
    """For each value of `free`, the winning position in the row-major order of `reduced`."""

    array: Array
    free: tuple[str, ...]
    reduced: tuple[str, ...]


def plan_traceback(problem: Problem, tables: Sequence[Table], settings: Settings) -> Plan:
    """Walks from the last step to the first: what a step kept was decided by a later one."""
    return _on_host(problem, tables) if settings.may_wait else _on_device(problem, tables)


def _on_device(problem: Problem, tables: Sequence[Table]) -> Plan:
    """A step for each table, which reads the winners that are known so far and writes its own."""
    winners = {
        name: array.at(*problem.subscripts)
        for name, array in zip(problem.reduced, arg_outputs(problem), strict=True)
    }
    is_empty = apply("lt", tables[-1].array.at(*map(index, tables[-1].free)), 0)

    def number(role: str, value: int) -> Expr:
        return cast(size(role, value), "int64")

    def chosen(name: str) -> Expr:
        """The index's value, counted from 0. Where nothing has won, any value on its axis will do."""
        if name in problem.free:
            return index(name)
        value = apply("sub", winners[name], number(f"{name}.start", problem.starts[name]))
        return where(is_empty, 0, value)

    plan: Plan = []
    for table in (table for table in reversed(tables) if table.reduced):
        rest, values = cast(apply("max", table.array.at(*map(chosen, table.free)), 0), "int64"), []
        for name in reversed(table.reduced):
            extent = number(f"{name}.extent", problem.extents[name])
            value = apply("add", apply("rem", rest, extent), number(f"{name}.start", problem.starts[name]))
            rest = apply("quot", rest, extent)
            values.append(where(is_empty, -1, value))
        nest = elementwise("trace the winners back", problem.extents, problem.free, tuple(values))
        plan.append(lower(replace(nest, shared=True).writing([winners[n] for n in reversed(table.reduced)])))
    return plan


def _on_host(problem: Problem, tables: Sequence[Table]) -> Plan:
    """Needs no kernel, where a large network would compile one for each shape of table."""
    extents, outputs = problem.extents, arg_outputs(problem)
    sizes = {expr: expr.value[1] for expr in walk(problem.subscripts) if expr.op == "size"}

    def follow(*winners: np.ndarray) -> list[np.ndarray]:
        shape = [extents[name] for name in problem.free]
        chosen = dict(zip(problem.free, np.indices(shape, sparse=True), strict=True))
        places = evaluate(problem.subscripts, {**sizes, **{index(name): at for name, at in chosen.items()}})
        for table, entries in zip(reversed(tables), reversed(winners), strict=True):
            position = np.maximum(entries[tuple(chosen[name] for name in table.free)], 0)
            for name in reversed(table.reduced):
                position, chosen[name] = np.divmod(position, extents[name])
        results = [np.full(array.shape, -1) for array in outputs]
        for result, name in zip(results, problem.reduced, strict=True):
            result[places] = np.where(winners[-1] < 0, -1, chosen[name] + np.int64(problem.starts[name]))
        return results

    return [Host(tuple(table.array for table in tables), outputs, follow)]
