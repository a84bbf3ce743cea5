"""`python -m semigemm info` and `python -m semigemm cache [--clear]`."""

import argparse
import platform
from collections.abc import Sequence

import semigemm
from semigemm.cpu import backend as cpu
from semigemm.cuda import backend as cuda
from semigemm.runtime import cache


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m semigemm")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="say which back ends work, and with what versions")
    on_cache = commands.add_parser("cache", help="show the cache of compiled kernels and tuning results")
    on_cache.add_argument("--clear", action="store_true", help="empty it")
    chosen = parser.parse_args(arguments)
    if chosen.command == "info":
        print(f"semigemm {semigemm.__version__} on Python {platform.python_version()}")
        print(f"cpu    {cpu.describe()}")
        print(f"cuda   {cuda.describe()}")
    elif chosen.clear:
        try:
            print(f"removed {cache.clear():,} entries")
        except OSError as error:
            parser.exit(1, f"the cache could not be emptied: {error}\n")
    entries = cache.entries()
    size = sum(path.stat().st_size for path in entries)
    print(f"cache  {cache.directory()}: {len(entries):,} entries, {size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
