"""The disk cache of compiled kernels and tuning results. It is disposable: a bad entry is rebuilt."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

_SUFFIX = ".semigemm"  # tells entries from whatever else the user keeps in the folder


def directory() -> Path:
    """`SEMIGEMM_CACHE_DIR`, or the user's cache folder."""
    return Path(os.environ.get("SEMIGEMM_CACHE_DIR") or user_cache_path("semigemm"))


def digest(*parts: str) -> str:
    """A name for whatever is made from exactly these parts."""
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:32]


def load(name: str) -> bytes | None:
    """The entry, or None if it is missing or damaged."""
    try:
        stored = (directory() / (name + _SUFFIX)).read_bytes()
    except OSError:
        return None
    return stored[32:] if stored[:32] == _checksum(name, stored[32:]) else None


def save(name: str, content: bytes) -> None:
    """Stores the entry by write-then-rename, or not at all if the folder is read-only or full."""
    with suppress(OSError):
        directory().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=directory(), suffix=_SUFFIX) as folder:
            partial = Path(folder, name)
            partial.write_bytes(_checksum(name, content) + content)
            partial.replace(directory() / (name + _SUFFIX))


def cached(name: str, build: Callable[[], bytes]) -> bytes:
    """The entry, which is built and stored if need be."""
    content = load(name)
    if content is None:
        save(name, content := build())
    return content


def entries() -> list[Path]:
    """Every entry, and whatever a killed process left half written."""
    return list(directory().glob("*" + _SUFFIX))


def clear() -> int:
    """Removes the entries, and returns how many there were."""
    found = entries()
    for path in found:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
    return len(found)


def _checksum(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).digest()
