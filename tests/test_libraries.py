"""Arrays of each library go in, and the same kind comes out, in the order of its streams."""

import gc
import runpy
import sys
import weakref
from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import semigemm as sg
from semigemm.cuda.backend import CudaBackend, simulated
from semigemm.runtime.libraries import capsules, cuda_interface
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
        self.array, self.shape = array, array.shape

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
    for transformed in (jax.jit, jax.grad, jax.vmap):
        with pytest.raises(sg.DomainError, match="outside jit, grad and vmap"):
            transformed(lambda x: sg.einsum("...->...", x))(a)
    with pytest.raises(sg.DomainError, match="immutable"):
        sg.contract("C[i,k] += A[i,k]", A=A, C=a)
    assert_same(a, A)
    a.delete()
    with pytest.raises(sg.DomainError, match="deleted"):
        product()(A=a, B=B)


def test_concrete_jax_arrays_work_while_jax_traces():
    a = on_jax(A)
    assert_same(jax.jit(lambda shift: product()(A=a, B=B) + shift)(1), EXPECTED + 1)


@pytest.mark.parametrize("kind", [Exporter, OldExporter, Standard])
def test_any_dlpack_exporter(kind):
    result = product()(A=kind(A[::-1]), B=kind(torch.tensor(B.T).T))
    assert type(result) is (Standard if kind is Standard else np.ndarray)
    assert_same(np.from_dlpack(result), EXPECTED[::-1])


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
