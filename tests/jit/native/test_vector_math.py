"""The inline elementary functions, against NumPy's in a wider type, over their whole range."""

import numpy as np
import pytest
from scipy import special

# The error allowed, in units in the last place.
FUNCTIONS = {np.exp: 2, np.log: 2, np.log1p: 2, np.tanh: 4, np.expm1: 4, special.erf: 8}


def samples(dtype):
    """Any bits at all, so every exponent; and densely, the places where the formulas change."""
    rng, info, n = np.random.default_rng(0), np.finfo(dtype), 20_000
    anything = np.frombuffer(rng.bytes(n * info.bits // 8), dtype)
    near = [rng.normal(at, 10.0 ** rng.uniform(-17, 0, n // 4)) for at in (0, 1, -1, 2, 2**0.5)]
    ranges = [rng.uniform(-limit, limit, n) for limit in (1, 25, 110, 760)]
    subnormal = float(info.smallest_subnormal) * 2 ** rng.uniform(0, info.nmant + 2, n // 4)
    edges = np.array(
        [0, 1, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal, np.log(info.max)],
        dtype,
    )
    edges = np.concatenate([edges, np.nextafter(edges, 0), np.nextafter(edges, np.inf)])
    return np.concatenate(
        [anything, *near, *ranges, subnormal, -subnormal, edges, -edges], dtype=dtype
    )


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@np.errstate(all="ignore")
def test_accuracy(compiled, numpy_results, dtype):
    x = samples(dtype)
    kernel = compiled(lambda x: [f(x) for f in FUNCTIONS], x)
    for (f, allowed), got in zip(FUNCTIONS.items(), kernel.run(x), strict=True):
        exact = f(x.astype(np.float64 if f is special.erf else np.longdouble))
        rounded = exact.astype(dtype)
        finite = np.isfinite(rounded)
        np.testing.assert_array_equal(got[~finite], rounded[~finite], strict=True)
        np.testing.assert_array_equal(np.signbit(got[finite]), np.signbit(rounded[finite]))
        errors = np.abs(got - exact)[finite] / np.spacing(np.abs(rounded[finite]))
        assert errors.max() <= allowed, f"{f.__name__}({x[finite][errors.argmax()]!r})"
    assert not numpy_results
