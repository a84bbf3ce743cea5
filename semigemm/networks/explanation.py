"""What `explain` says of a network: its width, cost and time, and each step with its labels."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache
from math import log2, prod

import numpy as np

from semigemm.errors import NotationError
from semigemm.networks import tables
from semigemm.networks.solver import Solver
from semigemm.networks.steps import Steps
from semigemm.networks.tables import Table
from semigemm.networks.tree import Form
from semigemm.planning.step import Step
from semigemm.runtime.explanation import Explanation
from semigemm.runtime.libraries.base import TRACED
from semigemm.runtime.scheduled import Scheduled
from semigemm.scalar.expr import walk
from semigemm.scalar.operations import is_costly
from semigemm.semiring.catalogue import DEFAULT

_MOST_NAMED = 12  # labels of one step, in a row of the table

# Seconds: to start a step, to read or write an element of a table, and for an operation on a term.
_PACE = {"cpu": (3e-6, 6e-10, 3e-11), "cuda": (1e-5, 1e-11, 1e-13)}
_COSTLY = 20  # operations that a division or an exponential is worth

Labels = tuple[tuple[Hashable, ...], tuple[Hashable, ...]]
"""The labels that a step keeps, and those that it sums."""


@dataclass(frozen=True, eq=False, repr=False)
class NetworkExplanation(Explanation):
    """An explanation that opens with the network's width, cost and time, and names each step's `labels`."""

    labels: tuple[Labels, ...] = ()

    @classmethod
    def of_statement(cls, found: Explanation, labels: Mapping[str, Hashable]) -> "NetworkExplanation":
        """`labels` has the label of each of the statement's indices."""

        def named(scheduled: Scheduled) -> Labels:
            kept, summed = scheduled.step.indices if isinstance(scheduled.step, Step) else ((), ())
            return tuple(labels[x] for x in kept if x in labels), tuple(
                labels[x] for x in summed if x in labels
            )

        own = {field.name: getattr(found, field.name) for field in fields(found)}
        return cls(**own, labels=tuple(map(named, found.steps)))

    @classmethod
    def of_tree(cls, solver: Solver, operands: Sequence[Table]) -> "NetworkExplanation":
        """Exact integers are shown for one prime."""
        if solver.device is TRACED:
            raise NotationError("explain takes arrays that hold data; call it outside the traced function")
        tree, names, steps, labels = solver.tree, solver.model.labels, [], []
        most = solver.steps.coefficients
        options = replace(solver.steps.options, device=solver.options.device or solver.device, stream=None)
        explained = cache(
            lambda form, lengths: _explained(solver, replace(solver.steps, options=options), form, lengths)
        )
        lengths = [tables.shape_of(operands[np.ravel(leaf)[0]])[-1] if most else 1 for leaf in tree.leaves]
        held = 0
        for table, step in tree.numbered_steps():
            own = tuple(lengths[at] for at in step.operands * (1 + step.halves))
            lengths.append(min(sum(own) - len(own) + 1, most or 1))
            last = explained(step.form, own)
            title = "the output" if table == len(tree.scopes) - 1 else f"step {table - len(tree.leaves) + 1}"
            kept, summed = (
                tuple(names[x] for x in part if x < len(names)) for part in (tree.scopes[table], step.reduced)
            )
            for scheduled in last.steps:
                name = scheduled.name if scheduled.step.auxiliary else title
                steps.append(scheduled._replace(name=name, held=held + last.memory))
                labels.append(((), ()) if scheduled.step.auxiliary else (kept, summed))
            freed = sum(tree.size(at) * lengths[at] for at in step.operands if at >= len(tree.leaves))
            held += solver.dtypes.itemsize * (tree.size(table) * lengths[table] - freed)
        semiring = solver.options.semiring or DEFAULT
        title = f"a network of {len(operands):,} operands over {semiring.name}"
        cuts = ", ".join(
            f"{names[x]} into {solver.model.extents[x] // width:,}" for x, width in solver.cuts.items()
        )
        divisions = (f"cut into {solver.slice_count:,} slices ({cuts})",) if cuts else ()
        outputs = tuple(
            a._replace(dtype=dtype) for a, dtype in zip(last.outputs, solver.dtypes.results, strict=True)
        )
        memory, count = solver.fitted.memory, solver.slice_count
        return cls(
            title, last.device, outputs, tuple(steps), divisions, memory, last.graphs, count, tuple(labels)
        )

    @property
    def width(self) -> float:
        """The logarithm, to base 2, of the elements in the largest table that a step makes."""
        sizes = (prod(scheduled.sizes[:3]) for scheduled in self.steps if not scheduled.step.auxiliary)
        return log2(max(max(sizes, default=1), 1))

    @property
    def cost(self) -> int:
        """The terms of all the steps in all the slices."""
        return self.slices * self.terms

    @property
    def seconds(self) -> float:
        """A rough time for a warm call, on one core or one GPU."""
        launch, element, operation = _PACE["cpu" if self.device == "cpu" else "cuda"]
        total = 0.0
        for scheduled in self.steps:
            batch, rows, columns, depth = scheduled.sizes
            elements = batch * (rows * columns + (rows + columns) * depth)
            update = scheduled.step.spec.update if isinstance(scheduled.step, Step) else ()
            operations = sum(_COSTLY if is_costly(expr.op) else 1 for expr in walk(update) if expr.args)
            total += launch + element * elements + operation * operations * scheduled.terms
        return self.slices * total

    @property
    def heading(self) -> str:
        time = f"{self.seconds:,.0f}" if self.seconds >= 10 else f"{self.seconds:.1g}"
        return f"width {self.width:.3g}, cost {self.cost:,} terms, about {time} s\n{self.title}"

    @property
    def rows(self) -> list[tuple[str, ...]]:
        texts = (
            "sums → keeps",
            *(f"{_listed(summed)} → {_listed(kept)}".strip() for kept, summed in self.labels),
        )
        width = max(map(len, texts))
        return [
            (name, text.ljust(width), *rest) for (name, *rest), text in zip(super().rows, texts, strict=True)
        ]


def _listed(labels: Sequence[Hashable]) -> str:
    more = f" and {len(labels) - _MOST_NAMED} more" if len(labels) > _MOST_NAMED else ""
    return " ".join(map(str, labels[:_MOST_NAMED])) + more


def _explained(solver: Solver, steps: Steps, form: Form, lengths: Sequence[int]) -> Explanation:
    """The explanation of one form of step. Its operands' memory is never touched."""
    operands = {}
    for name, scope, length in zip("ab", form.scopes, lengths, strict=False):
        shape = [*(form.extents[label] for label in scope), *([length] if steps.coefficients else [])]
        arrays = tuple(np.empty(shape, dtype) for dtype in solver.dtypes.working)
        operands[name] = arrays if arrays[1:] else arrays[0]
    return steps.program(form, "⊗", lengths).explain(**operands)
