"""Says what differs between the lanes of a vector, and how the elements of a load lie in memory."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from semigemm.cpu.sweeps.tidying import ZERO, simplified
from semigemm.planning.sweeps.sweep import Fold
from semigemm.scalar.build import apply, const, rebuilt
from semigemm.scalar.expr import Expr, fold, walk


@dataclass(frozen=True)
class Lanes:
    """Consecutive values of an `index`. The `vectors` are the results and states that differ with it."""

    index: Expr | None = None
    width: str = ""  # the name that the source has for their number
    vectors: frozenset[Expr] = frozenset()

    def vary(self, *roots: Expr) -> bool:
        """Whether any of these may differ between the lanes."""
        return self.index is not None and any(x is self.index or x in self.vectors for x in walk(roots))

    def holding(self, vectors: Iterable[Expr]) -> "Lanes":
        return replace(self, vectors=self.vectors.union(vectors))

    def inside(self, each: Fold) -> "Lanes":
        """The lanes within a fold, whose state is a vector if its terms are."""
        if each.accumulator and self.vary(each.valid, *each.term, *(loop.count for loop in each.loops)):
            return self.holding(each.accumulator.state)
        return self

    def after(self, each: Fold) -> "Lanes":
        """The lanes once a fold has set its results."""
        inside, rows = self.inside(each), zip(each.results, each.outputs, each.otherwise, strict=True)
        return self.holding(result for result, *values in rows if inside.vary(each.guard, *values))

    def usual_stride(self, offset: Expr) -> Expr | None:
        """The stride where no clamp has any effect."""

        def visit(expr: Expr, args: list[Expr]) -> Expr:
            moving = [arg for arg in args if self.vary(arg)] if expr.op in ("min", "max") else []
            return moving[0] if len(moving) == 1 else rebuilt(expr, args)

        return self.stride(*fold([offset], visit))

    def stride(self, offset: Expr) -> Expr | None:
        """How far an offset moves from each lane to the next, if that is the same for all."""

        def visit(expr: Expr, strides: list[Expr | None]) -> Expr | None:
            if expr is self.index:
                return const(1, "int64")
            known = [stride for stride in strides if stride is not None]
            if expr in self.vectors or len(known) < len(strides):
                return None
            if all(stride is ZERO for stride in known):
                return ZERO
            if expr.op in ("add", "sub", "neg"):
                return apply(expr.op, *known)
            if expr.op == "mul" and ZERO in known:
                stride, factor = (known[1], expr.args[0]) if known[0] is ZERO else (known[0], expr.args[1])
                return apply("mul", stride, factor)
            return None

        (stride,) = fold([offset], visit)
        return None if stride is None else simplified([stride])[0]
