"""Keeps a forked child from hanging on a lock that another thread of its parent held.

Only the thread that forks lives on in the child. So a fork first waits for the threads that are importing
or compiling. If the child inherits a held lock all the same, it refuses to import or compile.
"""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from importlib import import_module
from operator import attrgetter
from types import ModuleType
from typing import Any

from semigemm.errors import DeviceError

_PATIENCE = 5.0  # seconds that a fork waits for a lock that the user's own code holds
_COMPILER_LOCKS = {  # by their modules, in the order in which a compile takes them
    "numba.core.compiler_lock": "global_compiler_lock._lock",
    "llvmlite.binding.ffi": "lib._lock._lock",
}

_loading = threading.RLock()
_held_for_fork: list[Any] = []
_is_stranded = False  # whether this process has a lock whose owner did not survive a fork


@contextmanager
def loading() -> Iterator[None]:
    """Surrounds whatever imports a module or calls a compiler. No fork happens in the meantime."""
    if _is_stranded:
        raise DeviceError(
            "this process was forked while another thread was importing Numba or compiling with it, so it "
            "cannot load kernels; fork when that thread has finished, or use the 'spawn' start method"
        )
    with _loading:
        yield


@cache
def imported(name: str) -> ModuleType:
    """Imports a module that is too slow to load until it is needed."""
    with loading():
        return import_module(name)


def _compiler_locks() -> Iterator[Any]:
    """The locks of Numba and LLVM, as far as these have been imported."""
    for module, path in _COMPILER_LOCKS.items():
        if hasattr(sys.modules.get(module), path.partition(".")[0]):
            yield attrgetter(path)(sys.modules[module])


def _before_fork() -> None:
    _loading.acquire()
    for lock in _compiler_locks():
        if not _is_stranded and lock.acquire(timeout=_PATIENCE):
            _held_for_fork.append(lock)


def _after_fork() -> None:
    while _held_for_fork:
        _held_for_fork.pop().release()
    _loading.release()


def _in_child() -> None:
    _after_fork()
    _look_for_stranded_locks()
    if sys.version_info < (3, 12):
        _renew_property_locks()


def _look_for_stranded_locks() -> None:
    """Runs while the process has one thread, so that whatever is held now is held for ever."""
    global _is_stranded
    for lock in _compiler_locks():
        if lock.acquire(blocking=False):
            lock.release()
        else:
            _is_stranded = True
    for module in _modules_of("numba", "llvmlite"):
        if getattr(module.__spec__, "_initializing", False):
            _is_stranded = True


def _renew_property_locks() -> None:
    """Before Python 3.12, each `cached_property` has a lock, which a thread that is planning may hold."""
    for module in _modules_of("semigemm"):
        classes = [value for value in vars(module).values() if isinstance(value, type)]
        for member in (member for owner in classes for member in vars(owner).values()):
            if isinstance(member, cached_property):
                vars(member)["lock"] = threading.RLock()


def _modules_of(*packages: str) -> list[ModuleType]:
    return [module for name, module in sys.modules.items() if name.partition(".")[0] in packages and module]


if hasattr(os, "register_at_fork"):
    # These take locks at a fork too, which a compile may need. A hook that is registered later runs earlier.
    import_module("logging")
    import_module("concurrent.futures.thread")
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
if len(sys._current_frames()) == 1:  # the fork may have come before semigemm was imported
    _look_for_stranded_locks()
