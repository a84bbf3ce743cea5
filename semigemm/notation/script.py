"""Parses a text of one or more statements, and checks how they use one another's names."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from unicodedata import normalize

from semigemm.errors import NotationError, pointing, suggestion
from semigemm.notation import parsing
from semigemm.notation.contraction import Contraction, Node
from semigemm.notation.groups import Group, check_pieces, groups_of, is_own_cell
from semigemm.notation.statement import parse_statements


@dataclass(frozen=True, eq=False)
class Script:
    """The statements of one text, in written order. `returns` holds the names of a final `return a, b`."""

    text: str
    statements: tuple[Contraction, ...]
    returns: tuple[Node, ...] = ()

    @staticmethod
    @lru_cache(maxsize=256)
    def of(statement: Contraction) -> "Script":
        """The script of a lone statement. One statement gives one object, which can be a cache's key."""
        return Script(statement.text, (statement,))

    @cached_property
    def defined(self) -> dict[str, Node]:
        """Each name that `:=` defines and that no keyword may therefore give, with its first definition.

        A lone statement has none: `x[i] := x[i] * 2` reads the operand `x`.
        """
        found: dict[str, Node] = {}
        if len(self.statements) > 1:
            for statement in self.statements:
                if statement.assignment == ":=":
                    found.setdefault(statement.target.value, statement.target)
        return found

    @cached_property
    def groups(self) -> tuple[Group, ...]:
        """The statements in an order in which they can run, with those of each recurrence together."""
        return groups_of(self.statements, self.defined)

    def groups_for(self, given: Collection[str]) -> tuple[Group, ...]:
        """The same, for a call. A lone statement that reads its own name is a recurrence unless given it."""
        statement, *others = self.statements
        name = statement.target.value
        reads_itself = any(
            node.value == name and not is_own_cell(statement, node) for node in statement.accesses
        )
        if reads_itself and statement.assignment == ":=" and not others and name not in given:
            return (Group(self.statements, is_recurrence=True),)
        return self.groups

    def recurrent_for(self, given: Collection[str]) -> list[str]:
        """The names of the arrays that a call's recurrences define."""
        return [name for group in self.groups_for(given) if group.is_recurrence for name in group.names]

    @cached_property
    def mentions(self) -> dict[str, Node]:
        """Each name that a keyword may give, at its first mention: arrays, scalars and functions."""
        found: dict[str, Node] = {}
        for statement in self.statements:
            for name, node in statement.mentions.items():
                if name not in self.defined:
                    found.setdefault(name, node)
        return found

    @cached_property
    def aliases(self) -> dict[str, str]:
        """The names that Python respells in a keyword, as it does µ and ℓ, by that spelling."""
        respelt = {normalize("NFKC", name): name for name in self.mentions}
        return {keyword: name for keyword, name in respelt.items() if keyword not in self.mentions}

    @cached_property
    def positional(self) -> frozenset[str]:
        """The scalars that are given by keyword and stand in subscripts and ranges."""
        names = (name for statement in self.statements for name in statement.positional)
        return frozenset(name for name in names if name not in self.defined)

    def check_given(self, names: Iterable[str]) -> None:
        """Refuses a keyword that gives a name which the script defines."""
        if not self.defined:
            return
        given = {self.aliases.get(name, name) for name in names}
        for name, target in self.defined.items():
            keyword = normalize("NFKC", name)
            if name in given or (keyword in given and keyword not in self.mentions):
                message = f"{name} is both given by keyword and defined by :="
                advice = "rename one of them, or write = to store into the given array"
                raise NotationError(self.pointing(message, [target], advice))

    def pointing(self, message: str, nodes: Iterable[Node], *notes: str) -> str:
        """An error's text, with a caret under each node."""
        return pointing(message, self.text, [node.span for node in nodes], *notes)


def parse_script(text: str) -> Script:
    """Raises `NotationError` with a caret if the text is malformed or over a limit."""
    parsing.check_size(text)
    return _parse(text)


@lru_cache(maxsize=256)
def _parse(text: str) -> Script:
    script = Script(text, *parse_statements(text))
    _check_definitions(script)
    _check_indices(script)
    _check_returns(script)
    _check_all_used(script)
    return script


def _check_definitions(script: Script) -> None:
    """A name that `:=` defines is read only afterwards, or by its own recurrence, and is not written into."""

    def refuse(message: str, nodes: list[Node], advice: str) -> NotationError:
        return NotationError(script.pointing(message, nodes, advice))

    made: set[str] = set()
    own = {statement: group.names for group in script.groups for statement in group.statements}
    for statement in script.statements:
        target = statement.target
        for node in statement.nodes:
            if node.value not in script.defined or not (node is target or statement.is_mention(node)):
                continue
            name, definition = node.value, script.defined[node.value]
            if node is target and statement.assignment != ":=":
                message = f"{name} is both defined by := and written by {statement.assignment}"
                raise refuse(message, [definition, node], "= and += write into an array given by keyword")
            if node.kind == "call":
                message = f"{name} is both defined by := and used as a function"
                raise refuse(message, [definition, node], "give the result another name")
            if node is not target and name not in made and name not in own[statement]:
                advice = "a statement reads only operands, and the results of the statements above it"
                raise refuse(f"{name} is used before it is defined", [node, definition], advice)
        made.add(target.value)
    for group in script.groups:
        if group.is_recurrence:
            check_pieces(group)


def _check_indices(script: Script) -> None:
    """Refuses `x[best]` after `best := …`, which seems to read one position but would read them all."""
    scalars: set[str] = set()
    for statement in script.statements:
        for name in (name for name in statement.reduced if name in scalars):
            message = f"{name} is an index here, which runs over the whole axis"
            advice = f"to use the result {name}, write ${name}; or rename the index"
            raise NotationError(
                script.pointing(message, [statement.indices[name], script.defined[name]], advice)
            )
        if statement.assignment == ":=" and not statement.target.children:
            scalars.add(statement.target.value)


def _check_returns(script: Script) -> None:
    outputs = {statement.target.value for statement in script.statements}
    seen: dict[str, Node] = {}
    for node in script.returns:
        name = node.value
        if name not in outputs:
            message = f"{name} is returned, but no statement defines it{suggestion(name, outputs)}"
            raise NotationError(script.pointing(message, [node]))
        if seen.setdefault(name, node) is not node:
            raise NotationError(script.pointing(f"{name} is returned twice", [seen[name], node]))


def _check_all_used(script: Script) -> None:
    used = {node.value for node in script.returns or [script.statements[-1].target]}
    for group in reversed(script.groups):
        read = {name for statement in group.statements for name in statement.mentions}
        is_used = not used.isdisjoint(group.names)  # or else its arrays are read only by one another
        used.update(read if is_used else read.difference(group.names))
    for name, target in script.defined.items():
        if name not in used:
            misspelt = suggestion(name, script.mentions).replace("did you mean", "is it misspelt as")
            advice = "read it in a later statement, name it in a final return, or delete the statement"
            raise NotationError(script.pointing(f"{name} is never used{misspelt}", [target], advice))
