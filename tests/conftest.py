"""Options, devices and the kernel cache that all the tests share."""

import os
import shutil
import subprocess
from functools import cache

import pytest

pytest.register_assert_rewrite("tests.devices")

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or each worker's JAX takes 75% of the GPU

CUDA = pytest.param("cuda", marks=pytest.mark.gpu)


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the tests marked `full`")


def pytest_configure(config):
    if "SEMIGEMM_CACHE_DIR" not in os.environ:  # workers and child processes inherit it
        os.environ["SEMIGEMM_CACHE_DIR"] = str(config.rootpath / ".pytest_cache" / "kernels")


@cache
def has_gpu():
    """Asks the driver, not semigemm, so that a broken back end fails its tests rather than skips them."""
    tool = shutil.which("nvidia-smi")
    return bool(tool) and subprocess.run([tool, "-L"], capture_output=True).stdout.startswith(b"GPU")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("full")])
        items[:] = [item for item in items if not item.get_closest_marker("full")]
    for item in items:
        if item.get_closest_marker("gpu") and not has_gpu():
            item.add_marker(pytest.mark.skip(reason="needs a CUDA device"))


@pytest.fixture(params=["cpu", CUDA])
def device(request):
    """A value for `device=`."""
    return request.param


@pytest.fixture(params=["cpu", "simulator", CUDA])
def any_device(request):
    """The same, or the CUDA simulator, which suits only a few hundred terms."""
    from tests.devices import device_named

    return device_named(request.param)


@pytest.fixture
def on(device):
    """semigemm's functions on each real device; see `devices.On`."""
    from tests.devices import On

    return On(device)


@pytest.fixture
def on_any(any_device):
    """The same, in the simulator too."""
    from tests.devices import On

    return On(any_device)


@pytest.fixture
def kernels(monkeypatch):
    """The kernels that the test is the first in this process to need, as a list that grows."""
    from semigemm.runtime import cache as disk

    names, cached = [], disk.cached
    monkeypatch.setattr(disk, "cached", lambda name, build: names.append(name) or cached(name, build))
    return names
