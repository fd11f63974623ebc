import numpy as np
import pytest

pytest.importorskip("llvmlite")

from tinygrad_edu.jit.native import compile_program, python_source, threads
from tinygrad_edu.jit.program import Program
from tinygrad_edu.symbolic import Symbol, variable


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TINYGRAD_EDU_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def _compile(function, *arguments, checks=lambda *arguments: [], results=1, feedback=()):
    inputs = [variable(f"x{i}", value) for i, value in enumerate(arguments)]
    symbols = list(map(Symbol, inputs))
    outputs = [symbol.expr for symbol in function(*symbols)]
    conditions = [symbol.expr for symbol in checks(*symbols)]
    fed = {inputs[i]: k for i, k in feedback}
    return compile_program(Program("f", inputs, conditions, outputs, results, fed))


@pytest.fixture
def compiled():
    """The kernel of a function that returns a list. No plain function stands behind it."""
    return _compile


@pytest.fixture
def numpy_results(monkeypatch):
    """Collects each result that compiled code gets from NumPy, and not from its own loops."""
    results, check = [], python_source.expect

    def expect(value, kind):
        results.append(value)
        return check(value, kind)

    monkeypatch.setattr(python_source, "expect", expect)
    return results


@pytest.fixture
def shared_passes(monkeypatch):
    """Gets one item for each span of rows that is handed to another thread."""
    spans, pool = [], threads._pool
    monkeypatch.setattr(threads, "_pool", lambda process: spans.append(process) or pool(process))
    return spans


@pytest.fixture
def agrees(numpy_results):
    """Assert that the kernel gives NumPy's results, and whether it needs no op of NumPy's."""

    def check(function, *arguments, tolerance=1e-12, native=True):
        kernel = _compile(function, *arguments)
        with np.errstate(all="ignore"):
            wanted = function(*arguments)
        numpy_results.clear()
        found = kernel.run(*arguments)
        assert found is not None, kernel.source
        for i, (got, want) in enumerate(zip(found, wanted, strict=True)):
            assert type(got) is type(want), i
            scale = np.max(np.abs(np.float64(want)), where=np.isfinite(want), initial=0)
            np.testing.assert_allclose(got, want, 0, tolerance * scale, err_msg=str(i), strict=True)
            assert not any(np.shares_memory(got, other) for other in (*arguments, *found[:i]))
        assert bool(numpy_results) != native, kernel.source

    return check
