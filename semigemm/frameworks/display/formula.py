"""Statements as LaTeX."""

from typing import NamedTuple

from semigemm.notation.contraction import Contraction, Node, is_hole, outside_subscripts
from semigemm.notation.script import Script
from semigemm.problem.scripts import semiring_of
from semigemm.semiring.definition import Semiring

_SUMS = {
    "add": r"\sum", "mul": r"\prod", "max": r"\max", "min": r"\min", "or": r"\bigvee", "and": r"\bigwedge",
    "logaddexp": r"\operatorname*{logsumexp}",
}  # fmt: skip
_TIMES = {"mul": "mul", "add": "+", "and": "&"}
_ATOM, _POWER, _PREFIX, _PRODUCT, _SUM, _LOOSEST = 9, 8, 7, 6, 5, 0
_INFIX = {
    "mul": (r"\,", _PRODUCT), "*": (r"\cdot", _PRODUCT), "⊗": (r"\otimes", _PRODUCT),
    "%": (r"\bmod", _PRODUCT), "+": ("+", _SUM), "-": ("-", _SUM), "⊕": (r"\oplus", 4),
    "&": (r"\land", 3), "|": (r"\lor", 2), "==": ("=", 1), "!=": (r"\ne", 1),
    "<": (r"\lt", 1), ">": (r"\gt", 1), "<=": (r"\le", 1), ">=": (r"\ge", 1),
}  # fmt: skip
_ENCLOSING = {
    "abs": r"\left|{0}\right|", "sqrt": r"\sqrt{{{0}}}", "conj": r"\overline{{{0}}}",
    "floor": r"\left\lfloor {0}\right\rfloor", "ceil": r"\left\lceil {0}\right\rceil",
}  # fmt: skip
_GREEK = "alpha beta gamma delta epsilon eta theta kappa lambda mu nu xi pi rho sigma tau phi chi psi omega"
_SYMBOLS = {**{name: "\\" + name for name in _GREEK.split()}, "inf": r"\infty"}


class _Piece(NamedTuple):
    latex: str
    binding: int = _ATOM

    def within(self, binding: int) -> str:
        return self.latex if self.binding >= binding else rf"\left({self.latex}\right)"


def formula(script: Script, semiring: Semiring | None) -> str:
    """The statements, one a line. `semiring` governs those that have no reducer."""
    lines = [_equation(statement, semiring_of(statement, semiring)) for statement in script.statements]
    if script.returns:
        lines.append(r"\textbf{return}\ " + ", ".join(_name(node.value) for node in script.returns))
    if len(lines) == 1:
        return rf"$\displaystyle {lines[0]}$"
    rows = r" \\ ".join(f"& {line}" for line in lines)
    return rf"$\displaystyle \begin{{aligned}} {rows} \end{{aligned}}$"


def _equation(statement: Contraction, semiring: Semiring) -> str:
    """The statement with the semiring's own operations, where they have a sign, for ⊕ and ⊗."""
    times = "*" if statement.reducer else _TIMES.get(semiring.traits.times or "", "⊗")
    value = _piece(statement.term, times)
    if statement.reduced:
        sign = _SUMS.get(semiring.traits.plus or "", r"\bigoplus")
        if statement.gives_position:
            sign = rf"\operatorname*{{arg\,{semiring.traits.plus}}}"
        if statement.count:  # the superscript is the rank
            sign += f"^{{({_name(statement.free[-1])})}}"
        value = _Piece(f"{sign}_{{{','.join(map(_name, statement.reduced))}}} {value.within(_PRODUCT)}", _SUM)
    definitions: list[str] = []
    for finaliser in statement.finalisers:
        if sum(map(is_hole, finaliser.walk(outside_subscripts))) > 1:  # copies would multiply at each stage
            name = rf"\square_{{{len(definitions) + 1}}}"
            definitions.append(rf"\quad {name} = {value.latex}")
            value = _Piece(name)
        value = _piece(finaliser, "*", hole=value)
    assignment = r"\mathrel{\oplus}=" if statement.assignment == "+=" else "="
    ranges = (
        rf"\quad {_piece(r.ends[0], '*').latex} \le {_name(r.index.value)} \lt {_piece(r.ends[1], '*').latex}"
        for r in statement.ranges
    )
    target = _piece(statement.target, "*")
    return f"{target.latex} {assignment} {value.latex} {','.join([*definitions, *ranges])}"


def _name(name: str) -> str:
    """Names hold only letters, digits, underscores and final primes: the grammar allows no more."""
    stem, prime, more = name.partition("'")
    escaped = stem.replace("_", r"\_")
    return (_SYMBOLS.get(stem) or (escaped if len(stem) == 1 else rf"\mathrm{{{escaped}}}")) + prime + more


def _piece(root: Node, times: str, hole: _Piece | None = None) -> _Piece:
    in_subscripts = {node for access in root.walk() if access.kind == "access" for node in access.walk()}
    pieces: dict[Node, _Piece] = {}
    for node in reversed(list(root.walk())):
        args = [pieces.pop(child) for child in node.children]
        if node.kind == "operator":
            is_times = node.value in ("*", "⊗") and node not in in_subscripts
            pieces[node] = _operator(times if is_times else node.value, args)
        elif node.kind == "call":
            pieces[node] = _call(node.value, args)
        elif node.kind == "number":
            pieces[node] = _Piece(str(node.value))
        elif hole and is_hole(node) and node not in in_subscripts:
            pieces[node] = hole
        else:
            subscripts = f"_{{{','.join(arg.latex for arg in args)}}}" if args else ""
            pieces[node] = _Piece(f"{{{_name(node.value)}}}{subscripts}")
    return pieces[root]


def _operator(operator: str, args: list[_Piece]) -> _Piece:
    if len(args) == 1:
        return _Piece((r"\lnot " if operator == "~" else operator) + args[0].within(_PRODUCT), _PREFIX)
    left, right = args
    if operator == "**":
        return _Piece(f"{{{left.within(_ATOM)}}}^{{{right.latex}}}", _POWER)
    if operator in ("/", "//"):
        fraction = rf"\frac{{{left.latex}}}{{{right.latex}}}"
        return _Piece(fraction, _POWER) if operator == "/" else _Piece(_ENCLOSING["floor"].format(fraction))
    sign, binding = _INFIX[operator]
    if operator == "mul" and (right.latex[0].isdigit() or right.binding == _PREFIX):
        sign = r"\cdot"
    return _Piece(f"{left.within(binding)} {sign} {right.within(binding + 1)}", binding)


def _call(function: str, args: list[_Piece]) -> _Piece:
    if function in _ENCLOSING and len(args) == 1:
        return _Piece(_ENCLOSING[function].format(args[0].latex))
    if function == "mul" and len(args) == 2:
        return _operator("*", args)
    listed = ", ".join(arg.within(_LOOSEST) for arg in args)
    return _Piece(rf"\operatorname{{{function.replace('_', chr(92) + '_')}}}\left({listed}\right)")
