"""The package as installed, and the order of its imports."""

import ast
import fnmatch
import graphlib
import os
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from importlib.metadata import version

import pytest
from packaging.requirements import Requirement

import semigemm as sg
from tests.devices import ROOT, python

LAYERS = [
    {"errors", "version"},
    {"scalar"},
    {"semiring"},
    {"notation"},
    {"problem"},
    {"planning"},
    {"passes"},
    {"codegen"},
    {"runtime"},
    {"cuda", "cpu"},
    {"backends"},
    {"program"},
    {"networks"},
    {"api"},
    {"linalg", "questions"},
    {"frameworks"},
    {"__init__", "__main__", "torch"},
]
RANKS = {name: rank for rank, names in enumerate(LAYERS) for name in names}
MODULES = sorted(path.relative_to(ROOT / "semigemm") for path in ROOT.glob("semigemm/**/*.py"))


def imports(tree):
    """Each dotted name imported."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_modules_import_only_from_layers_above():
    assert len(MODULES) > len(LAYERS)
    wrong = []
    for path in MODULES:
        layer = path.parts[0].removesuffix(".py")
        for name in imports(ast.parse((ROOT / "semigemm" / path).read_text("utf-8"))):
            package, _, rest = name.partition(".")
            target = rest.partition(".")[0]
            if package in ("numba", "llvmlite"):
                allowed = RANKS[layer] >= RANKS["cpu"]
            elif package != "semigemm" or target == layer:
                allowed = True
            else:
                allowed = RANKS.get(target, RANKS["__init__"]) < RANKS[layer] + (layer == "__main__")
            wrong += [] if allowed else [f"{path} imports {name}"]
    assert not wrong


def dotted(path):
    return ".".join(("semigemm", *path.with_suffix("").parts)).removesuffix(".__init__")


def modules_named_in(path):
    """The package's modules that one imports anywhere, for typing alone, or by a string of their name."""
    tree, modules = ast.parse((ROOT / "semigemm" / path).read_text("utf-8")), set(map(dotted, MODULES))
    found = {name if name in modules else name.rpartition(".")[0] for name in imports(tree)}
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call) and node.args):
        if ast.unparse(call.func).endswith(("imported", "import_module")):
            found.update(fnmatch.filter(modules, pattern_of(call.args[0], dotted(path))))
    return found & modules


def pattern_of(node, own_name):
    """A pattern that matches whatever a literal or an f-string can be."""
    if isinstance(node, ast.JoinedStr):
        return "".join(pattern_of(part, own_name) for part in node.values)
    if isinstance(node, ast.FormattedValue):
        return own_name if ast.unparse(node.value) == "__name__" else "*"
    return node.value if isinstance(node, ast.Constant) else ""


def test_imports_form_no_cycle():
    graph = {dotted(path): modules_named_in(path) for path in MODULES}
    assert "semigemm.cuda.tuning" in graph["semigemm.cuda.backend"], "imports by a string count"
    assert "semigemm.runtime.libraries.cupy" in graph["semigemm.runtime.libraries"]
    graphlib.TopologicalSorter(graph).prepare()  # its error lists the cycle


def requirements():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = (lines for extra, lines in project["optional-dependencies"].items() if extra != "dev")
    return [Requirement(line) for lines in (project["dependencies"], *extras) for line in lines]


def test_whatever_is_imported_is_declared():
    trees = (ast.parse((ROOT / "semigemm" / path).read_text("utf-8")) for path in MODULES)
    imported = {name.partition(".")[0] for tree in trees for name in imports(tree)}
    declared = {requirement.name.replace("cuda-bindings", "cuda") for requirement in requirements()}
    # CuPy is a different distribution for each CUDA, and is imported only when its arrays are passed.
    assert imported - sys.stdlib_module_names - declared == {"cupy"}


@pytest.mark.parametrize("name", ["numba", "llvmlite", "numba-cuda"])
def test_packages_whose_internals_are_used_are_held_to_the_tested_release(name):
    major, minor = map(int, version(name).split(".")[:2])
    allowed = [requirement.specifier for requirement in requirements() if requirement.name == name]
    assert allowed
    for versions in allowed:
        assert [f"{major}.{minor + step}" in versions for step in (-1, 0, 1)] == [False, True, False]


def test_info_asks_only_for_packages_that_are_missing(monkeypatch):
    from semigemm.cuda import backend, binaries

    def no_gpu():
        raise sg.DeviceError("there is no GPU")

    def not_installed(name):
        raise binaries.metadata.PackageNotFoundError(name)

    monkeypatch.setattr(backend, "get", no_gpu)
    assert backend.describe() == "does not work: there is no GPU"
    monkeypatch.setattr(binaries.metadata, "version", not_installed)
    assert "numba-cuda is not installed" in backend.describe()
    assert "pip install" in backend.describe()


def test_importing_and_running_load_no_optional_library():
    program = """
        import sys
        print("numba" in sys.modules)
        sg.matmul(np.ones((2, 2)), np.ones((2, 2)), semiring="max_plus")
        optional = {"cupy", "dask", "jax", "pandas", "torch", "xarray", "IPython", "numba.cuda"}
        print(*optional & set(sys.modules))
    """
    assert python(program) == "False"


def test_the_cpu_needs_no_cuda_package():
    program = """
        import sys
        sys.modules.update(dict.fromkeys(["cuda", "numba_cuda", "numba.cuda"]))  # importing these now fails
        print(sg.einsum("k,k->", np.ones(2), np.ones(2), semiring="max_plus"))
        try:
            sg.einsum("k,k->", np.ones(2), np.ones(2), semiring="max_plus", device="cuda")
        except sg.DeviceError as error:
            print(error)
    """
    value, message = python(program).split("\n", 1)
    assert value == "2.0"
    assert "pip install" in message


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_wheel_works_outside_the_checkout(tmp_path):
    def build(target, folder):
        command = [sys.executable, "-m", "hatchling", "build", "--target", target, "--directory", tmp_path]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)

    build("sdist", ROOT)
    with tarfile.open(*tmp_path.glob("*.tar.gz")) as sdist:
        sdist.extractall(tmp_path / "source", filter="data")
    build("wheel", *(tmp_path / "source").iterdir())
    with zipfile.ZipFile(*tmp_path.glob("*.whl")) as wheel:
        wheel.extractall(tmp_path / "site")
        assert "semigemm/py.typed" in wheel.namelist()

    program = """if True:
        import semigemm as sg
        print(sg.__file__)
        print(sg.contract("(max) s := a[k] + b[k]", a=[1.0, 5.0], b=[1.0, 1.0]), sg.einsum("k->", [1.0, 2.0]))
    """
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    output = subprocess.check_output(
        [sys.executable, "-c", program], cwd=tmp_path, env=environment, text=True
    )
    assert output.splitlines() == [str(tmp_path / "site/semigemm/__init__.py"), "6.0 3.0"]
