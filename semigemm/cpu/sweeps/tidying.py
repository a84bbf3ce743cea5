"""Rewrites of a phase that keep its meaning and shorten its kernel."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from math import inf

from semigemm.planning.sweeps.sweep import Fold, Phase, Store, Sweep
from semigemm.problem.limits import conjuncts
from semigemm.scalar.build import FALSE, TRUE, apply, cast, const, rebuilt, substitute
from semigemm.scalar.expr import Expr, fold, walk
from semigemm.scalar.linear import ONE, Terms, terms_of

Change = Callable[[Iterable[Expr]], tuple[Expr, ...]]
ZERO = const(0, "int64")
TRAPPING = ("load", "quot", "rem")  # may be worked out only where the nest does
_LARGEST_MULTIPLE = 1 << 48


def simplified(roots: Iterable[Expr]) -> tuple[Expr, ...]:
    """The expressions without `x & False`, `x * 0` and the like, and with each sum of indices in order.

    The terms that an inner loop changes come last, so that the others are added outside it:
    `step - c0 - n + 1` becomes `step - n + 1 - c0`.
    """
    has_data: set[Expr] = set()

    def visit(expr: Expr, args: list[Expr]) -> Expr:
        expr = rebuilt(expr, args)
        if expr.op in ("and", "or") and (decisive := const(expr.op == "or")) in expr.args:
            return decisive
        if expr.op in ("min", "max"):
            neutral = const(inf if expr.op == "min" else -inf, expr.dtype)  # an integer dtype's limit
            if neutral in expr.args:
                return expr.args[1] if expr.args[0] is neutral else expr.args[0]
        if expr.op == "load" or _is_result(expr) or not has_data.isdisjoint(expr.args):
            has_data.add(expr)
            addends = [arg for arg in expr.args if arg is not ZERO]
            return addends[0] if expr.op == "add" and len(addends) == 1 else expr
        if expr.dtype == "int64" and expr.op in ("add", "sub", "mul"):
            terms = terms_of(expr)
            return total(terms) if all(abs(n) < _LARGEST_MULTIPLE for n in terms.values()) else expr
        return expr

    return fold(roots, visit)


def total(terms: Terms) -> Expr:
    """The sum of these terms in int64, with those of outer loops first."""
    ordered = sorted(terms.items(), key=lambda term: (_depth(term[0]), term[0] is ONE, term[1] < 0))
    if positive := next((term for term in ordered if term[1] > 0), None):
        ordered.remove(positive)
        ordered.insert(0, positive)
    result = ZERO
    for part, multiple in ordered:
        addend = cast(part if abs(multiple) == 1 else apply("mul", abs(multiple), part), "int64")
        if result is ZERO:
            result = addend if multiple > 0 else apply("neg", addend)
        elif multiple:
            result = apply("add" if multiple > 0 else "sub", result, addend)
    return result


def _depth(expr: Expr) -> int:
    """2 if a fold's loop changes it, 1 if a loop of cells does, and otherwise 0."""
    return max(({"c": 1, "k": 2}.get(x.value[0], 0) for x in walk([expr]) if x.op == "var"), default=0)


def _is_result(expr: Expr) -> bool:
    return expr.op == "var" and expr.value[0] in "rs" and expr.value[1:].isdigit()


def holds_once(condition: Expr, sweep: Sweep) -> bool:
    """Whether a condition says that the step is one particular step."""
    step = sweep.spec.steps.index
    for part in conjuncts(condition):
        if part.op == "eq" and part.args[0].dtype == "int64":
            terms = terms_of(apply("sub", *part.args))
            if terms.pop(step, 0) and not any(x.op in ("var", "load") for x in walk(terms)):
                return True
    return False


def changed_fold(each: Fold, change: Change) -> Fold:
    guard, valid = change([each.guard, each.valid])
    loops = tuple(replace(loop, count=change([loop.count])[0]) for loop in each.loops)
    term, outputs, otherwise = map(change, (each.term, each.outputs, each.otherwise))
    return replace(
        each, guard=guard, loops=loops, term=term, valid=valid, outputs=outputs, otherwise=otherwise
    )


def changed(phase: Phase, change: Change) -> Phase:
    """The phase with each group of its expressions changed."""
    cells = tuple(replace(loop, count=change([loop.count])[0]) for loop in phase.cells)
    folds = tuple(changed_fold(each, change) for each in phase.folds)
    stores = tuple(Store(*change(store)) for store in phase.stores)
    return Phase(cells, change([phase.guard])[0], folds, stores)


def replacing(replacements: Mapping[Expr, Expr]) -> Change:
    return lambda roots: simplified(substitute(roots, replacements))


def tidied(phase: Phase) -> Phase:
    """The phase simplified, with constant results put in their place and nothing that no store needs."""
    phase, constants, folds = _with_plain_count(phase), dict[Expr, Expr](), []
    for given in phase.folds:
        each = changed_fold(given, replacing(constants))
        if each.guard is FALSE:
            each = Fold(TRUE, each.results, each.otherwise, each.otherwise)
        elif each.guard is TRUE:
            each = replace(each, otherwise=tuple(const(0, result.dtype) for result in each.results))
        for result, output, otherwise in zip(each.results, each.outputs, each.otherwise, strict=True):
            if output.op == "const" and (each.guard is TRUE or output is otherwise):
                constants[result] = output
        folds.append(each)
    phase = changed(replace(phase, folds=()), replacing(constants))
    stores = tuple(store for store in phase.stores if store.condition is not FALSE)
    return replace(phase, folds=_needed(folds, stores), stores=stores)


def _with_plain_count(phase: Phase) -> Phase:
    """A count of `where(step == last, n, 0)` becomes `n`, and its condition a guard."""
    if not (phase.cells and phase.cells[0].count.op == "where"):
        return phase
    condition, count, otherwise = phase.cells[0].count.args
    if otherwise is not ZERO or not is_safe([condition, phase.guard, *(x.count for x in phase.cells)]):
        return phase
    cells = (replace(phase.cells[0], count=count), *phase.cells[1:])
    return replace(phase, cells=cells, guard=apply("and", condition, phase.guard))


def is_safe(roots: Iterable[Expr]) -> bool:
    """Whether these may be worked out anywhere."""
    return not any(expr.op in TRAPPING for expr in walk(roots))


def _needed(folds: list[Fold], stores: Iterable[Store]) -> tuple[Fold, ...]:
    read, kept = set(walk(expr for store in stores for expr in store)), []
    for each in reversed(folds):
        rows = [row for row in zip(each.results, each.outputs, each.otherwise, strict=True) if row[0] in read]
        if rows:
            results, outputs, otherwise = zip(*rows, strict=True)
            kept.append(replace(each, results=results, outputs=outputs, otherwise=otherwise))
            read.update(walk(kept[-1].expressions))
    return tuple(reversed(kept))
