import functools

import pytest

import tinygrad_edu.jit


@pytest.fixture(params=["numpy", "numba"], scope="module")
def jit(request):
    """`jit` for each back end in turn."""
    return functools.partial(tinygrad_edu.jit.jit, backend=request.param)
