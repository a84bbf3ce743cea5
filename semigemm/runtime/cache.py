"""The disk cache of compiled kernels and tuning results. It is disposable: a bad entry is rebuilt."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path


def directory() -> Path:
    """`SEMIGEMM_CACHE_DIR`, or the user's cache folder."""
    return Path(os.environ.get("SEMIGEMM_CACHE_DIR") or user_cache_path("semigemm"))


def digest(*parts: str) -> str:
    """A name for whatever is made from exactly these parts."""
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:32]


def load(name: str) -> bytes | None:
    """The entry, or None if it is missing or damaged."""
    try:
        stored = (directory() / name).read_bytes()
    except OSError:
        return None
    return stored[32:] if stored[:32] == _checksum(name, stored[32:]) else None


def save(name: str, content: bytes) -> None:
    """Stores the entry by write-then-rename, or not at all if the folder is read-only or full."""
    with suppress(OSError):
        directory().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=directory(), prefix="partial-") as folder:
            partial = Path(folder, name)
            partial.write_bytes(_checksum(name, content) + content)
            partial.replace(directory() / name)


def cached(name: str, build: Callable[[], bytes]) -> bytes:
    """The entry, which is built and stored if need be."""
    content = load(name)
    if content is None:
        save(name, content := build())
    return content


def _checksum(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).digest()
