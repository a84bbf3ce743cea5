"""Prints a graph as notation, so that a reader can see what each pass has made of it.

    (min) d'[i] := `D'#1`[i,j] |> sqrt(_)  (i in 0:900, j in 0:800)  # float32
        with `D'#1`[i,j] := (x[i] - c[j])**2.0  (i in 0:900, j in 0:800)  # float32
    return d'

The text is for reading: it has forms that the parser does not take, such as `with`, `let` and `if`.
"""

from textwrap import indent

from semigemm.problem.graph import Either, Graph, Statement
from semigemm.problem.problem import Check, Factor, Problem, arg_outputs
from semigemm.problem.recurrence import Recurrence, Table, Tap, whole_taps
from semigemm.problem.spelling import INFIX, Spelling, Text, spelled_name, subscripted
from semigemm.problem.walk import Walk
from semigemm.scalar.affine import Affine
from semigemm.scalar.build import TRUE
from semigemm.scalar.expr import Expr
from semigemm.semiring.accumulator import Element
from semigemm.semiring.catalogue import DEFAULT, REDUCERS

_INDENT = "    "
_REDUCERS = {semiring: (reducer, times) for reducer, (semiring, times) in REDUCERS.items()}


def printed(graph: Graph) -> str:
    """The graph's statements in order, and what it returns."""
    returned = ", ".join(spelled_name(array.name) for array in graph.outputs)
    return "\n".join([*map(printed_statement, graph.statements), f"return {returned}"])


def printed_statement(statement: Statement) -> str:
    """One line, and under it, indented, whatever belongs to the statement."""
    if isinstance(statement, Either):
        return _either(statement)
    if isinstance(statement, Recurrence):
        return _recurrence(statement)
    if isinstance(statement, Walk):
        return f"walk from {spelled_name(statement.stops[statement.root].name)}  # {statement.title}"
    return _problem(statement)


def _either(either: Either) -> str:
    then, otherwise = (
        indent("\n".join(map(printed_statement, branch)) or "pass", _INDENT)
        for branch in (either.then, either.otherwise)
    )
    return f"if {spelled_name(either.risk.name)} <= {either.most:g}:\n{then}\nelse:\n{otherwise}"


def _recurrence(recurrence: Recurrence) -> str:
    lines = [line for table in recurrence.tables for line in _table(table, recurrence)]
    for check in recurrence.checks:
        spelling = Spelling([check.condition], {})
        lines.append(_with_lines([_check(check, spelling), *_definitions(spelling)]))
    whole = {tap for table in recurrence.tables for tap in whole_taps(table)}
    lines += [f"keep {spelled_name(t.target.value.name)}" if t in whole else _tap(t) for t in recurrence.taps]
    return _with_lines(["recurrence:", *lines])


def _table(table: Table, recurrence: Recurrence) -> list[str]:
    """The order in which the table's cells are made, and its pieces."""
    cell = subscripted(table.name, (Text(spelled_name(axis)) for axis in table.axes))
    times = ", ".join(_form(time[table.name]) for time in recurrence.order.times)
    heading = f"# {cell} in order of ({times})"
    if batch := ", ".join(spelled_name(axes[table.name]) for axes in recurrence.order.batch):
        heading += f", for each {batch}"
    return [heading + ("; its pieces are added up" if table.adds else ""), *map(_problem, table.pieces)]


def _form(form: Affine) -> str:
    """An affine form, such as `2*i - j + 1`."""
    terms = [
        {1: "", -1: "-"}.get(scale, f"{scale}*") + spelled_name(name)
        for name, scale in form.coefficients.items()
    ]
    if form.constant or not terms:
        terms.append(str(form.constant))
    return terms[0] + "".join(f" - {term[1:]}" if term[0] == "-" else f" + {term}" for term in terms[1:])


def _tap(tap: Tap) -> str:
    spelling = Spelling([*tap.target.args, tap.value, tap.condition], {})
    target = subscripted(tap.target.value.name, (spelling[subscript] for subscript in tap.target.args))
    condition = "" if tap.condition is TRUE else f" if {spelling[tap.condition].text}"
    return _with_lines([f"keep {target} = {spelling[tap.value].text}{condition}", *_definitions(spelling)])


def _problem(problem: Problem) -> str:
    conditions = [check.condition for check in problem.checks]
    spelling = Spelling([*problem.expressions, problem.arrives, *conditions], _names_of_result(problem))

    # 1. A reducer shows plus, and the operator that distributes over it shows times. Others are named.
    semiring, loops = problem.algebra.semiring, (*problem.free, *problem.reduced)
    reducer, times = _REDUCERS.get(semiring, (None, None))
    adds = problem.reduced or problem.scatters or problem.assignment == "+="
    prefix = f"({reducer}) " if reducer and adds and semiring != DEFAULT else ""
    if problem.rank:
        prefix = f"({reducer} {problem.extents[problem.rank]}) "
    remarks = [", ".join(array.dtype for array in problem.outputs)]
    if not reducer:
        remarks.append(f"over {semiring.name}")
    if problem.arg and problem.reduced:
        remarks.append("winners in " + ", ".join(spelled_name(a.name) for a in arg_outputs(problem)))

    # 2. The statement's own line.
    subscripts = [spelling[subscript] for subscript in problem.subscripts]
    targets = ", ".join(subscripted(array.name, subscripts) for array in problem.outputs)
    factors, times = [_factor(factor, spelling) for factor in problem.factors], times or "*"
    term = f" {times} ".join(f.within(INFIX[times] + 1) for f in factors) if factors[1:] else factors[0].text
    line = f"{prefix}{targets} {problem.assignment} {term}"
    if problem.finaliser:
        line += f" |> {_element(problem.finaliser, spelling).text}"
    if loops:
        line += f"  ({', '.join(f'{spelled_name(name)} in 0:{problem.extents[name]}' for name in loops)})"

    # 3. What belongs to it.
    under = _definitions(spelling)
    if problem.arrives is not TRUE:
        under.append(f"only if {spelling[problem.arrives].text}")
    under += [_check(check, spelling) for check in problem.checks]
    under += [f"with {_problem(inner)}" for inner in problem.inner]
    return _with_lines([f"{line}  # {'; '.join(remarks)}", *under])


def _with_lines(lines: list[str]) -> str:
    """The first line, with the others indented under it."""
    return "\n".join([lines[0], *(indent(text, _INDENT) for text in lines[1:])])


def _definitions(spelling: Spelling) -> list[str]:
    return [f"let {definition}" for definition in spelling.definitions]


def _check(check: Check, spelling: Spelling) -> str:
    return f"raise {check.error.__name__} if {spelling[check.condition].text}"


def _names_of_result(problem: Problem) -> dict[Expr, str]:
    """What a finaliser calls each field of the reduction's result."""
    fields = problem.algebra.semiring.fields
    return dict(zip(problem.result, [f"_.{field}" for field in fields] if fields else ["_"], strict=False))


def _factor(factor: Factor, spelling: Spelling) -> Text:
    element = _element(factor.element, spelling)
    return element if factor.valid is TRUE else Text(f"({element.text} if {spelling[factor.valid].text})")


def _element(element: Element, spelling: Spelling) -> Text:
    if len(element) == 1:
        return spelling[element[0]]
    return Text(f"({', '.join(spelling[field].text for field in element)})")
