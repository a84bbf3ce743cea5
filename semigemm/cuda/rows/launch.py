"""`Rows` with their schedule: a kernel for the pieces of long rows, and then one for all the rows."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cached_property

from semigemm.cuda.device import Device
from semigemm.cuda.kernels.axes import aligned_starts
from semigemm.cuda.kernels.module import Geometry
from semigemm.cuda.launch import Runner, head_packer, packed_words
from semigemm.cuda.rows.kernel import Teams, source_of
from semigemm.cuda.schedules import WARP
from semigemm.planning.rows.rows import Rows
from semigemm.runtime.backend import Frame
from semigemm.scalar.affine import ceil_div
from semigemm.scalar.dtypes import itemsize

LEAST_PIECE = 256  # entries
_THREADS = 128
_PIECE_LANES = 8  # along the entries; with more, most of the time goes on finding the pieces' rows
_MOST_TURNS = 16  # of a lane in its own team; a longer row takes the whole warp
_TURNS = 4  # entries of the average row that one lane takes
_MOST_SUMS = 4  # fields of states that one lane holds


def teams_for(rows: Rows, device: Device) -> Teams:
    across = min(WARP, _power_of_two(rows.columns))
    along = min(WARP // across, _power_of_two(ceil_div(round(rows.length), _TURNS)))
    needed, most = ceil_div(rows.columns, across), max(1, _MOST_SUMS // len(rows.spec.accumulator.dtypes))
    each = ceil_div(needed, ceil_div(needed, most))
    long = _MOST_TURNS * along if across * along < WARP else 0
    return Teams(across, along, each, each < needed, min(_THREADS, device.threads_per_block), long)


def _power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()


class RowsLaunch:
    def __init__(self, rows: Rows, device: Device, runner: Callable[[], Runner]) -> None:
        self._rows, self._runner, self.schedule = rows, runner, teams_for(rows, device)
        piece, teams = rows.piece(LEAST_PIECE), self.schedule
        pieces = rows.entries // piece if rows.spec.consecutive else 0
        tiles = ceil_div(rows.columns, teams.across * teams.each)
        self._words = {
            "ROWS": rows.rows,
            "COLUMNS": rows.columns,
            "PIECE": piece,
            "PIECES": pieces,
            "TILES": tiles,
        }

        # Each kernel's teams, whether it is that of the pieces, and its tasks.
        self.rounds = [(teams, False, rows.layers * rows.rows * tiles)]
        if pieces:
            for_pieces = replace(teams, along=min(_PIECE_LANES, WARP // teams.across), long=0)
            self.rounds.insert(0, (for_pieces, True, rows.layers * pieces * tiles))
        sums = rows.layers * pieces * rows.columns
        sizes = (sums * itemsize(dtype) for dtype in rows.spec.accumulator.dtypes)
        *self._offsets, self.scratch = aligned_starts(sizes)
        self._head = head_packer(rows.buffers, rows.parameters, rows.spec.parameters)

    @cached_property
    def _ready(self) -> list[tuple[Callable[[bytes, int], None], list[str], int]]:
        """What launches each kernel, the keys of its own words, and its tasks."""
        ready = []
        for teams, of_pieces, tasks in self.rounds:
            source = source_of(self._rows.spec, teams, of_pieces)
            geometry = Geometry((ceil_div(tasks * teams.size, teams.threads), 1), teams.threads, 0)
            ready.append((self._runner().launcher(source, geometry), [key for key, _ in source.words], tasks))
        return ready

    def __call__(self, frame: Frame) -> None:
        ready = self._ready
        _owner, sums = frame.allocate(self.scratch) if self.scratch else (None, 0)
        head = self._head(frame)
        words = self._words | {f"SUMS{at}": sums + offset for at, offset in enumerate(self._offsets)}
        for launch, keys, tasks in ready:
            words["TASKS"] = tasks
            launch(head + packed_words([words[key] for key in keys]), frame.stream)

    def identity(self) -> Hashable:
        return tuple(source_of(self._rows.spec, teams, of_pieces).text for teams, of_pieces, _ in self.rounds)

    def sources(self) -> list[str]:
        rows, roles = self._rows, {True: "sums the pieces of long rows", False: str(self.schedule)}
        return [
            source_of(rows.spec, teams, of_pieces, rows.buffers, f"{rows.title}\n{roles[of_pieces]}").text
            for teams, of_pieces, _ in self.rounds
        ]
