"""A small-tiled schedule for every CPU kernel family and variant, to force with `schedule=`."""

from semigemm.cpu.schedule import Schedule

PATHS = {
    "scalar": Schedule("scalar", block=(5, 1, 4)),
    "scalar-split": Schedule("scalar", block=(5, 1, 4), pieces=3),
    "depth": Schedule("depth", lanes=4, block=(5, 1, 8)),
    "depth-split": Schedule("depth", lanes=4, block=(5, 1, 8), pieces=3),
    "outputs": Schedule("outputs", lanes=4, block=(3, 8, 4)),
    "outputs-split": Schedule("outputs", lanes=4, block=(3, 8, 4), pieces=3),
    "packed": Schedule("packed", lanes=4, rows=2, block=(4, 8, 8)),
    "packed-split": Schedule("packed", lanes=4, rows=2, block=(4, 8, 8), pieces=3),
}
TILES = {name: (s.block[0], s.block[1], s.block[2]) for name, s in PATHS.items()}


def accepts(path_name, step):
    """Every generated CPU kernel runs every step."""
    return True
