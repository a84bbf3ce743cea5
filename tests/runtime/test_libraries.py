"""Arrays of each library go in, and the same kind comes out, in the order of its streams."""

import gc
import runpy
import sys
import weakref
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import semigemm as sg
from semigemm.cuda.backend import CudaBackend, simulated
from semigemm.runtime.libraries import capsules, cuda_interface, library_of
from semigemm.runtime.streams import Stream
from tests.devices import assert_same, python, whole_numbers

PRODUCT = "C[i,j] := A[i,k] * B[k,j]"
A, B = whole_numbers(0, 3, 5, dtype=np.float32), whole_numbers(1, 5, 4, dtype=np.float32)
TERMS = A[:, :, None] + B
EXPECTED = TERMS.max(1)


def product(text=PRODUCT, **options):
    return sg.compile(text, semiring="max_plus", **options)


class Exporter:
    """An array that has nothing but DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class OldExporter(Exporter):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


class Standard(Exporter):
    """One whose library follows the array API standard."""

    def __array_namespace__(self):
        return Standard

    @classmethod
    def from_dlpack(cls, array):
        return cls(array)


def on_jax(array, platform="cpu"):
    return jax.device_put(array, jax.devices(platform)[0])


# On the CPU


@pytest.mark.parametrize("make", [np.array, torch.tensor, on_jax])
def test_the_same_kind_comes_out(make):
    values, indices = product().arg(A=make(A), B=B)
    assert type(values) is type(indices["k"]) is type(make(A))
    assert_same(values, EXPECTED, "float32")
    assert_same(indices["k"], TERMS.argmax(1), "int64")
    assert_same(sg.einsum("ik,kj->ij", make(A.T).T, make(B), order="F", semiring="max_plus"), EXPECTED)
    assert_same(product()(A=make(A[:, :0]), B=make(B[:0])), np.full((3, 4), -np.inf))


@pytest.mark.filterwarnings("ignore:The PyTorch API of MaskedTensors")
def test_tensors_with_no_memory():
    ones, freed = torch.ones(3), torch.ones(4)[1:]
    freed.untyped_storage().resize_(0)
    for tensor in (torch.masked.masked_tensor(ones, ones > 0), freed):
        with pytest.raises(sg.DomainError, match="no memory of its own"):
            sg.matmul(tensor, ones)
    assert sg.matmul(torch._efficientzerotensor(3), ones, semiring="max_plus") == 1


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("call", [partial(sg.einsum, "ij->"), lambda x: sg.contract("s := x[i,j]", x=x)])
def test_tensors_that_are_not_one_array(call):
    with pytest.raises(sg.ShapeError, match="requires grad"):
        call([torch.ones(2, requires_grad=True)] * 2)
    with pytest.raises(sg.SemigemmError, match=r"(?i)nested"):
        call(torch.nested.nested_tensor([torch.ones(2), torch.ones(3)]))


def test_no_library_is_imported_before_the_user_imports_it():
    program = """
        import sys, jax.numpy as jnp
        sg.einsum("i->", jnp.ones(2))
        print(*(name in sys.modules for name in ("torch", "cupy", "numba.cuda")))
    """
    assert python(program, JAX_PLATFORMS="cpu") == "False False False"


def test_jax_results_keep_their_64_bits_and_share_no_buffer():
    sums = [sg.einsum("i->", on_jax(np.full(n, 2**30, "int32")), dtype="int64") for n in (4, 8)]
    assert [(total.dtype, total.item()) for total in sums] == [("int64", 2**32), ("int64", 2**33)]
    assert not jax.config.jax_enable_x64


def test_jax_bfloat16():
    assert_same(product()(A=on_jax(A.astype(jnp.bfloat16)), B=B.astype(jnp.bfloat16)), EXPECTED, jnp.bfloat16)


def test_jax_arrays_that_cannot_be_used():
    a = on_jax(A)
    with pytest.raises(sg.DomainError, match="immutable"):
        sg.contract("C[i,k] += A[i,k]", A=A, C=a)
    assert_same(a, A)
    a.delete()
    with pytest.raises(sg.DomainError, match="deleted"):
        product()(A=a, B=B)


def test_concrete_jax_arrays_work_while_jax_traces():
    a = on_jax(A)
    assert_same(jax.jit(lambda shift: product()(A=a, B=B) + shift)(1), EXPECTED + 1)


def test_a_jax_callback_in_a_loop_returns():
    program = """
        import jax, jax.numpy as jnp
        def square(x):
            return sg.einsum("ik,kj->ij", x, x, semiring="max_plus", order="F")
        x = jnp.ones((512, 512))
        for _ in range(60):
            x = jax.pure_callback(square, x, x) / 2
        print(x.min(), x.max())
    """
    assert python(program, JAX_PLATFORMS="cpu") == "1.0 1.0"


def test_jax_results_are_placed_as_jax_places_its_own():
    """A GPU's results come from `empty`, which is tried here on the second CPU."""
    program = """
        import contextlib, itertools, jax
        from semigemm.runtime.libraries import library_of
        jax.config.update("jax_num_cpu_devices", 2)
        mesh, lengths = jax.make_mesh((2,), ("x",)), itertools.count(1)
        for context in (contextlib.nullcontext, lambda: jax.set_mesh(mesh), jax.disable_jit):
            for devices in [(None, None), (None, jax.devices()[1]), (jax.devices()[1], None)]:
                a, b = (jax.device_put(np.ones((2, 2), "f4"), device) for device in devices)
                with context():
                    results = [sg.matmul(a, b), sg.einsum("ik,kj", a, b, order="F")]
                    library = library_of(a).view(results[0], "a")[0].library
                    results.append(library.empty((next(lengths),), "int64", "cuda:0")[0])
                for result in results:
                    assert (result.devices(), result.committed) == ((a @ b).devices(), (a @ b).committed)
                print(np.asarray(results[0]).sum(), results[2].dtype)
        with jax.default_device(jax.devices()[1]):
            a = jax.numpy.ones((2, 2))
        library = library_of(a).view(a, "a")[0].library
        for result in (sg.matmul(a, a), library.empty((1,), "int64", "cuda:0")[0]):
            assert (result.devices(), result.committed) == (a.devices(), False)
    """
    assert python(program, JAX_PLATFORMS="cpu").splitlines() == ["8.0 int64"] * 9


def test_an_old_jax_is_refused(monkeypatch):
    monkeypatch.setattr(jax, "__version__", "0.7.2")
    with pytest.raises(sg.DomainError, match=r"needs JAX 0\.8 or later, not 0\.7\.2"):
        product()(A=on_jax(A), B=B)


def test_the_idle_memory_of_jax_is_room_for_outputs_only(monkeypatch):
    from semigemm.cpu.backend import CpuBackend
    from semigemm.runtime.libraries.jax import Jax

    monkeypatch.setattr(CpuBackend, "free_memory", lambda self: 1 << 26)
    monkeypatch.setattr(Jax, "cached_memory", lambda self, device: 1 << 40)
    x, thin = on_jax(np.ones(6000, "f4")), on_jax(np.ones((6000, 6000), "i1"))
    assert "slices" not in sg.compile("C[i,j] := x[i] * x[j]").explain(x=x).summary
    triangles = sg.compile("s[i] := A[i,j] * A[j,k] * A[k,i]", semiring="max_plus", dtype="float32")
    assert triangles.explain(A=thin).memory <= 1 << 26


@pytest.mark.parametrize("kind", [Exporter, OldExporter, Standard])
def test_any_dlpack_exporter(kind):
    result = product()(A=kind(A[::-1]), B=kind(torch.tensor(B.T).T))
    assert type(result) is (Standard if kind is Standard else np.ndarray)
    assert_same(np.from_dlpack(result), EXPECTED[::-1])


def test_an_exporter_needs_no_shape():
    assert_same(sg.einsum("ik,kj", Exporter(A), Exporter(B), semiring="max_plus"), EXPECTED)
    assert_same(sg.matmul(Exporter(A), Exporter(B), semiring="max_plus"), EXPECTED)
    assert_same(sg.tensordot(Exporter(A), Exporter(B), 1, semiring="max_plus"), EXPECTED)


class Future(Exporter):
    """One that ignores `max_version`."""

    def __init__(self, array, *version):
        self.array, self.version = array, version

    def __dlpack__(self, **options):
        capsule = self.array.__dlpack__(**options)
        header = capsules._Versioned.from_address(capsules._pointer(capsule, b"dltensor_versioned"))
        header.version[:] = self.version
        return capsule


def test_a_capsule_of_another_major_version_is_refused():
    assert_same(product()(A=Future(A, 1, 9), B=B), EXPECTED)
    with pytest.raises(sg.DomainError, match=r"A cannot be exported by DLPack: .* version 2\.0"):
        product()(A=Future(A, 2, 0), B=B)


def test_managed_memory_is_on_the_device_that_the_driver_names(monkeypatch):
    managed = SimpleNamespace(
        __dlpack_device__=lambda: (13, 0), __dlpack__=lambda stream, **options: A.__dlpack__(**options)
    )
    monkeypatch.setattr(cuda_interface, "device_of", lambda address, name: {A.ctypes.data: "cuda:3"}[address])
    assert library_of(managed).view(managed, "A")[0].device == "cuda:3"


def test_dlpack_outputs_must_say_that_they_are_writable():
    C, write = np.zeros_like(EXPECTED), product("C[i,j] = A[i,k] * B[k,j]")
    for refused in (OldExporter(C), Exporter(np.broadcast_to(C, C.shape))):
        with pytest.raises(sg.DomainError, match="not a writable array"):
            write(A=A, B=B, C=refused)
    write(A=A, B=B, C=Exporter(C))
    assert_same(C, EXPECTED)


def test_dlpack_arrays_that_cannot_be_used():
    elsewhere = SimpleNamespace(__dlpack__=None, __dlpack_device__=lambda: (8, 0))
    with pytest.raises(sg.DeviceError, match="A is on DLPack device 8"):
        product()(A=elsewhere, B=B)
    with pytest.raises(sg.DomainError, match="A cannot be exported"):
        product()(A=Exporter(torch.ones(3, 5, requires_grad=True)), B=B)


# The CUDA array interface, with the simulator for a GPU


@pytest.fixture
def orders(monkeypatch):
    """Makes host memory pass for that of cuda:0, and records which stream waits for which."""
    recorded = []
    monkeypatch.setattr(cuda_interface, "device_of", lambda address, name: "cuda:0")
    monkeypatch.setattr(sg.program, "_backend", lambda device: simulated())
    monkeypatch.setattr(CudaBackend, "order", lambda self, *streams: recorded.append(streams))
    return recorded


def as_if_on_gpu(array, **changes):
    return SimpleNamespace(__cuda_array_interface__={**array.__array_interface__, **changes}, owner=array)


def as_if_on_host(array):
    return np.asarray(SimpleNamespace(__array_interface__=array.__cuda_array_interface__, owner=array))


def test_the_interface_orders_every_exported_stream(orders):
    operands = {"A": as_if_on_gpu(A[::-1], stream=7), "B": as_if_on_gpu(B, stream=8)}
    assert_same(as_if_on_host(product()(**operands)), EXPECTED[::-1])
    assert orders == [(8, 7), (7, 8)]
    orders.clear()
    product(stream=8)(**operands)
    assert orders == [(7, 8), (8, 7)]


class OwnedStream:
    """Like CuPy's and Numba's, which are destroyed with their objects."""

    def __cuda_stream__(self):
        return 0, 8


def test_a_program_keeps_its_stream_alive(orders):
    stream = OwnedStream()
    program, alive = product(stream=stream), weakref.ref(stream)
    del stream
    assert alive() is not None
    program(A=as_if_on_gpu(A, stream=7), B=as_if_on_gpu(B, stream=8))
    assert orders == [(7, 8), (8, 7)]
    del program
    gc.collect()
    assert alive() is None


def test_a_pytorch_stream_of_any_class(monkeypatch):
    class OnGpu(torch.Stream):
        device = torch.device("cuda:0")

    with pytest.raises(sg.DeviceError, match="must be a CUDA stream"):
        product(stream=torch.Stream(device="cpu"))
    monkeypatch.setattr(torch.cuda, "Stream", lambda stream_id, **_: SimpleNamespace(cuda_stream=stream_id))
    assert Stream.of(OnGpu(stream_id=35, device_index=0, device_type=1)).handle == 35


def test_cupy_is_given_the_stream_on_the_arrays_device(monkeypatch):
    entered = []

    @contextmanager
    def entering(what):
        entered.append(what)
        yield

    streams = SimpleNamespace(from_external=lambda stream: entering(stream.__cuda_stream__()))
    cupy = SimpleNamespace(__version__="14.2.0", cuda=SimpleNamespace(Device=entering, Stream=streams))
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    library = runpy.run_module("semigemm.runtime.libraries.cupy")["LIBRARY"]
    with library.using(Stream.of(8), "cuda:1"):
        assert entered == [1, (0, 8)]
    cupy.__version__ = "13.6.0"
    with pytest.raises(sg.DomainError, match="needs CuPy 14"), library.using(Stream.of(8), "cuda:1"):
        pass


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"mask": True}, "mask"),
        ({"strides": (16, 2)}, "parts of an element"),
        ({"typestr": ">f4"}, "byte-swapped"),
        ({"typestr": "|S4"}, "not supported"),
        ({"data": (4098, False)}, "not aligned"),
        ({"data": (4096, True)}, "not a writable"),
    ],
)
def test_interfaces_that_cannot_be_used(changes, message, orders):
    with pytest.raises(sg.DomainError, match=message):
        product("C[i,j] = A[i,j]")(A=as_if_on_gpu(EXPECTED), C=as_if_on_gpu(EXPECTED.copy(), **changes))


@pytest.mark.parametrize("max_version", [None, (1, 0)])
def test_a_result_lives_as_long_as_its_capsule(max_version, orders):
    result = product(dtype="bfloat16")(A=as_if_on_gpu(A), B=as_if_on_gpu(B)).T
    capsule, alive = result.__dlpack__(stream=5, max_version=max_version), weakref.ref(result)
    del result
    gc.collect()
    assert capsules.read(capsule)[1:4] == ("bfloat16", (4, 3), (1, 4))
    assert alive().__dlpack_device__() == (2, 0)
    del capsule
    assert alive() is None


@pytest.mark.parametrize(("address", "strides"), [(256, (40, 16)), (260, (32, 16))])
def test_a_cupy_view_that_splits_elements_is_refused(address, strides, monkeypatch):
    """As from `cupy.ones((3, 5))[:, :4].view(complex)`, whose rows are 2.5 elements apart."""
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace())
    library = runpy.run_module("semigemm.runtime.libraries.cupy")["LIBRARY"]
    layout = {"dtype": np.dtype(complex), "itemsize": 16, "shape": (3, 2), "device": SimpleNamespace(id=0)}
    whole = SimpleNamespace(**layout, strides=(48, 16), data=SimpleNamespace(ptr=264))
    assert library.view(whole, "A")[0].strides == (3, 1)
    with pytest.raises(sg.DomainError, match="A is not aligned"):
        library.view(SimpleNamespace(**layout, strides=strides, data=SimpleNamespace(ptr=address)), "A")
