"""Recovers a network's whole optimal assignment from the winners that each step recorded."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from semigemm.planning.plan import Host, Plan
from semigemm.problem.operands import Array
from semigemm.problem.problem import Problem, arg_outputs
from semigemm.scalar.affine import index
from semigemm.scalar.evaluate import evaluate
from semigemm.scalar.expr import walk


class Table(NamedTuple):
    """For each value of `free`, the winning position in the row-major order of `reduced`."""

    array: Array
    free: tuple[str, ...]
    reduced: tuple[str, ...]


def plan_traceback(problem: Problem, tables: Sequence[Table]) -> Plan:
    """Walks from the last step to the first: what a step kept was decided by a later one."""
    extents, outputs = problem.extents, arg_outputs(problem)
    sizes = {expr: expr.value[1] for expr in walk(problem.subscripts) if expr.op == "size"}

    def follow(*winners: np.ndarray) -> list[np.ndarray]:
        shape = [extents[name] for name in problem.free]
        chosen = dict(zip(problem.free, np.indices(shape, sparse=True), strict=True))
        where = evaluate(problem.subscripts, {**sizes, **{index(name): at for name, at in chosen.items()}})
        for table, entries in zip(reversed(tables), reversed(winners), strict=True):
            position = np.maximum(entries[tuple(chosen[name] for name in table.free)], 0)
            for name in reversed(table.reduced):
                position, chosen[name] = np.divmod(position, extents[name])
        results = [np.full(array.shape, -1) for array in outputs]
        for result, name in zip(results, problem.reduced, strict=True):
            result[where] = np.where(winners[-1] < 0, -1, chosen[name] + np.int64(problem.starts[name]))
        return results

    return [Host(tuple(table.array for table in tables), outputs, follow)]
