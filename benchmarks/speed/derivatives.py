"""Gradients outside a training loop: a long scalar chain, a Hessian, indexing and reductions."""

import sys

import autograd
import autograd.numpy as anp
import jax
import jax.numpy as jnp
import numpy as np
import torch
from micrograd.engine import Value
from timing import calls, table

import tinygrad_edu as tg
from tinygrad_edu.jit import jit

jax.config.update("jax_enable_x64", True)
RNG = np.random.default_rng(0)


def chain(x):
    for _ in range(5000):
        x = x * 1.0001 + 0.001
    return x


def backward_from(make, f):
    def gradient():
        x = make()
        f(x).backward()
        return x.grad

    return gradient


def gradients(f, x, compiled=True):
    """The gradient of `f(xp, x)` in each library, where xp is that library's `numpy`."""
    leaf, ours = torch.tensor(x, requires_grad=True), tg.Tensor(x)
    slope, theirs = tg.grad(lambda x: f(np, x)), autograd.grad(lambda x: f(anp, x))
    fast = jit(slope)
    functions = {
        "plain": lambda: slope(ours),
        "jit": lambda: fast(ours),
        "PyTorch": lambda: torch.autograd.grad(f(torch, leaf), leaf)[0].numpy(),
        "autograd": lambda: theirs(x),
    }
    if compiled:
        xla, on_device = jax.jit(jax.grad(lambda x: f(jnp, x))), jnp.asarray(x)
        functions["JAX, jit"] = lambda: np.asarray(xla(on_device))
    return functions


def hessians(rows, columns):
    x, w = RNG.normal(size=(rows, columns)), RNG.normal(size=columns) / columns

    def loss(xp, x):
        return lambda w: xp.log1p(xp.exp(x @ w)).sum()

    ours, theirs = tg.hessian(loss(np, tg.Tensor(x))), autograd.hessian(loss(anp, x))
    f, w_torch = loss(torch, torch.tensor(x)), torch.tensor(w)
    twice_reversed = torch.func.jacrev(torch.func.grad(f))  # quicker here than torch.func.hessian
    xla, w_jax = jax.jit(jax.hessian(loss(jnp, jnp.asarray(x)))), jnp.asarray(w)
    data = tg.Tensor(x)
    fast = jit(tg.hessian(lambda w: np.log1p(np.exp(data @ w)).sum()))
    return {
        "plain": lambda: ours(w),
        "jit": lambda: fast(w),
        "PyTorch": lambda: torch.autograd.functional.hessian(f, w_torch, vectorize=True).numpy(),
        "PyTorch, torch.func": lambda: twice_reversed(w_torch).numpy(),
        "autograd": lambda: theirs(w),
        "JAX, jit": lambda: np.asarray(xla(w_jax)),
    }


def main():
    sys.setrecursionlimit(50_000)  # for micrograd
    scalar = gradients(lambda xp, x: chain(x), np.array(1.0), compiled=False)
    scalar["micrograd"] = backward_from(lambda: Value(1.0), chain)
    columns = {"chain of 10,000 scalar ops": calls(scalar)}
    for rows, size in (400, 6), (2000, 100):
        columns[f"Hessian, {size} weights, {rows:,} rows"] = calls(hessians(rows, size))
    table("µs per call", columns, 1e6)

    columns = {}
    for rows, width in (30, 8), (20_000, 64):
        x, index = RNG.normal(size=(rows, width)), RNG.integers(rows, size=2 * rows)
        columns[f"indexing, {rows:,}×{width}"] = calls(
            gradients(lambda xp, x, index=index: (x[index] ** 2).sum(), x)
        )
        columns[f"reductions, {rows:,}×{width}"] = calls(
            gradients(lambda xp, x: (xp.amax(x, 1) ** 2).sum() + (x.mean(0) ** 2).sum(), x)
        )
    table("µs per gradient", columns, 1e6)
