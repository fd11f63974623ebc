"""Code that cannot be built or loaded never runs: NumPy takes the step, with one warning."""

import sys

import llvmlite.binding as llvm
import numpy as np
import pytest

import tinygrad_edu as tg
from tinygrad_edu.jit import jit, native
from tinygrad_edu.jit.native import kernel, loader, to_llvm, vector_math

SYSTEMS = {
    "Linux": ("x86_64-unknown-linux-gnu", "x86-64", ""),
    "Linux on ARM": ("aarch64-unknown-linux-gnu", "neoverse-n1", ""),
    "Apple silicon": ("arm64-apple-darwin23.0.0", "apple-m1", ""),
    "Intel Mac": ("x86_64-apple-darwin23.0.0", "skylake", ""),
    "Windows": ("x86_64-pc-windows-msvc-elf", "skylake", ""),
}
LARGE_FRAME = """
declare void @elsewhere(i8*)
define void @f() {
    %frame = alloca i8, i32 100000
    call void @elsewhere(i8* %frame)
    ret void
}
"""


@pytest.fixture(autouse=True)
def nothing_remembered():
    for function in kernel._compiled, native._warn_once:
        function.cache_clear()


@pytest.fixture(params=SYSTEMS)
def system(request, monkeypatch):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        llvm.Target.from_triple(SYSTEMS[request.param][0])
    except RuntimeError:
        pytest.skip("this llvmlite cannot write code for that processor")
    monkeypatch.setattr(loader, "processor", lambda: SYSTEMS[request.param])
    return request.param


def assert_runs_on_numpy(cause):
    f = jit(lambda x: np.sin(x) * 2, backend="numba")
    with pytest.warns(UserWarning, match=f"on NumPy.*{cause}") as warnings:
        for n in 3, 3, 4:
            np.testing.assert_array_equal(f(np.ones(n)), np.sin(np.ones(n)) * 2)
        assert f.repeat(5, np.ones(4)).shape == (5, 4)
    assert (len(warnings), f.plain_calls) == (1, 0)


def test_a_missing_symbol_whether_compiled_now_or_cached(monkeypatch, cache_folder):
    def svml(name):
        return vector_math.from_c_library(f"__svml_{name}_absent")

    with monkeypatch.context() as patch:
        patch.setitem(to_llvm.CALLABLE, "sin", svml("sin"))
        assert_runs_on_numpy("needs __svml_sin_absent")
    assert any(cache_folder.iterdir())
    native._warn_once.cache_clear()
    assert_runs_on_numpy("needs __svml_sin_absent")


def test_an_llvmlite_that_cannot_be_imported(monkeypatch):
    for name in [name for name in sys.modules if name.startswith(f"{native.__name__}.")]:
        monkeypatch.delitem(sys.modules, name)
        monkeypatch.setattr(native, name.split(".")[-1], None)  # so that it is put back too
    monkeypatch.setitem(sys.modules, "llvmlite.binding", None)
    assert_runs_on_numpy("llvmlite")


def test_code_that_llvm_refuses(monkeypatch, cache_folder):
    monkeypatch.setattr(kernel, "translate", lambda source: "not LLVM")
    assert_runs_on_numpy("parsing error")
    assert not cache_folder.exists()


def test_an_object_file_of_an_unknown_format(monkeypatch):
    monkeypatch.setattr(kernel, "object_file", lambda text: b"\x7fELF\x01\x01" + bytes(99))
    assert_runs_on_numpy("64-bit")


def test_a_numba_that_cannot_be_imported_is_not_needed(agrees, monkeypatch):
    monkeypatch.setitem(sys.modules, "numba", None)
    agrees(lambda x: [np.sin(x)], np.ones(3))


def test_symbols_that_llvm_adds_by_itself_are_found(system):
    found = loader.undefined_symbols(loader.object_file(LARGE_FRAME))
    assert set(found) == ({"elsewhere", "__chkstk"} if system == "Windows" else {"elsewhere"})


def test_a_step_needs_only_what_every_system_has(system, compiled, monkeypatch):
    needed = set()
    monkeypatch.setattr(kernel, "cached", lambda description, build: build())

    def inspect(code, names):
        needed.update(loader.undefined_symbols(code))
        return dict.fromkeys(names)

    monkeypatch.setattr(kernel, "load", inspect)
    x, w = np.ones((29, 7), np.float32), np.ones((7, 3), np.float32)
    compiled(lambda x, w: [tg.softmax(x @ w).sum(0), np.sin(w[0]) * np.cos(w[0])], x, w)
    kernel._compiled.cache_clear()
    assert {"sinf", "cosf"} <= needed <= {"sinf", "cosf", "rintf", "floorf", "memcpy", "__chkstk"}


def test_a_processor_whose_instructions_cannot_be_listed(monkeypatch):
    def unknown():
        raise RuntimeError("failed to get host cpu features.")

    monkeypatch.setattr(llvm, "get_host_cpu_features", unknown)
    assert loader.processor()[2] == ""
