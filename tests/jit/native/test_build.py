"""A Numba whose internals have changed gives a clear error, and never a wrong result."""

import numpy as np
import pytest

from tinygrad_edu.jit import jit
from tinygrad_edu.jit.native import linker, machine, repeat
from tinygrad_edu.jit.native.build import _try_out_numba, build


@pytest.fixture(autouse=True)
def nothing_remembered():
    for memory in build, _try_out_numba:
        memory.cache_clear()


def assert_refused(cause, cache_folder):
    with pytest.raises(RuntimeError, match=f'Numba .* could not compile.*backend="numpy".*{cause}'):
        jit(lambda x: 1 / x, backend="numba")(np.ones(3))
    assert not cache_folder.exists()


def test_a_stage_that_is_gone(monkeypatch, cache_folder):
    monkeypatch.delattr(machine.typed_passes, "type_inference_stage")
    assert_refused("type_inference_stage", cache_folder)


def test_an_error_model_that_is_ignored(monkeypatch, cache_folder):
    context = machine._context()
    pythons = machine.callconv.create_error_model("python", context)
    monkeypatch.setattr(context, "error_model", pythons)
    assert_refused("wrong result|in order to run", cache_folder)


def test_loops_that_are_not_vectorised(monkeypatch):
    monkeypatch.setattr(machine, "_optimise", lambda module: module)
    with pytest.warns(UserWarning, match="does not vectorise"):
        _try_out_numba()


def test_a_repeat_that_cannot_be_compiled_does_not_crawl_instead(monkeypatch):
    monkeypatch.setattr(repeat, "SOURCE", repeat.SOURCE.replace("copy_bytes", "missing"))
    with pytest.raises(RuntimeError, match="could not compile"):
        jit(lambda x: x * 2, backend="numba").repeat(9, np.ones(3))


def test_a_processor_whose_instructions_cannot_be_listed(monkeypatch):
    def unknown():
        raise RuntimeError("failed to get host cpu features.")

    monkeypatch.setattr(linker.llvm, "get_host_cpu_features", unknown)
    assert linker.processor()[2] == ""
