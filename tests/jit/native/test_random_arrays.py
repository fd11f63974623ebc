"""Random chains of views, sums and products, on lengths that leave blocks and vectors unfilled."""

import math

import numpy as np
import pytest

import tinygrad_edu as tg
from tinygrad_edu.jit.native import loader, threads
from tinygrad_edu.ops.structure import Slot, gather, scatter_add

LENGTHS = [1, 2, 3, 5, 8, 13, 16, 20, 37, 70, 513, 777]


def random_step(rng, x, others):
    """A new array from x, and perhaps from an earlier one."""
    axis, n = int(rng.integers(x.ndim)), int(rng.choice(LENGTHS))
    before, length = (slice(None),) * axis, x.shape[axis]
    alike = [y for y in others if all(a in (1, b) for a, b in zip(y.shape, x.shape, strict=True))]
    other = alike[rng.integers(len(alike))]
    n = n if x.size // x.shape[-1] * n < 60_000 and n * x.shape[-1] < 9000 else 2
    weights = (rng.normal(size=(x.shape[-1], n)) / x.shape[-1] ** 0.5).astype(x.dtype)
    key, places = (*before, Slot.ARRAY), rng.integers(-length, length, length)
    step = int(rng.choice([-1, 2, 3, 5]))
    steps = [
        lambda: np.tanh(x) + other,
        lambda: x * np.tanh(other),
        lambda: x - tg.mean(x, axis, keepdims=True),
        lambda: tg.max(x, axis, keepdims=True),
        lambda: tg.softmax(x, axis),
        lambda: x.transpose(tuple(map(int, rng.permutation(3)))),
        lambda: x.reshape(tuple(map(int, rng.permutation(x.shape)))),
        lambda: x[(*before, slice(None, None, step))],
        lambda: np.concatenate([x, x[(*before, slice(1))] * 2], axis),
        lambda: x @ weights,
        lambda: x.mT @ np.tanh(x) / x.shape[1] if x.shape[2] < 40 else x + 1,
        lambda: gather(x, places, key=key),
        lambda: scatter_add(x, places, key=key, shape=x.shape),
    ]
    return steps[rng.integers(len(steps))]()


@pytest.mark.parametrize("seed", range(12))
def test_a_random_program_agrees_with_numpy(agrees, monkeypatch, seed):
    monkeypatch.setattr(loader, "VECTOR_BYTES", [16, 32, 64][seed % 3])
    monkeypatch.setattr(loader, "REGISTERS", [32, 16, 32][seed % 3])
    monkeypatch.setattr(threads, "CORES", 1 + seed // 2 % 2)
    monkeypatch.setattr(threads, "WORK_PER_THREAD", 1)
    monkeypatch.setattr(threads, "CROSSING", 0)

    def f(x):
        rng, arrays = np.random.default_rng(seed), [x]
        for _ in range(10):
            arrays.append(random_step(rng, arrays[-rng.integers(1, 4) % len(arrays)], arrays))
        return [*arrays[-3:], arrays[4]]

    rng = np.random.default_rng(seed)
    while math.prod(shape := rng.choice(LENGTHS, 3)) > 30_000:
        pass
    dtype, tolerance = (np.float32, 1e-3) if seed % 2 else (np.float64, 1e-10)
    agrees(f, rng.normal(size=shape).astype(dtype), tolerance=tolerance)
