"""The same training step in each library. Each returns `run(n)`: n steps, then the last loss.

`run.weights()` gives the weights as they are then. Data is converted to the library's own type
beforehand, and every step computes its loss.
"""

import functools
import sys

import numpy as np
from workloads import BETA1, BETA2, EPS, LR, MOMENTUM


def looped(step, weights):
    def run(n):
        for _ in range(n):
            loss = step()
        return float(loss.item())

    run.weights = weights
    return run


def forward(params, x, activation):
    for weight, bias in zip(params[:-2:2], params[1:-2:2], strict=True):
        x = activation(x @ weight + bias)
    return x @ params[-2] + params[-1]


def ours(work, backend=None, repeat=False, transposed=False):
    from tinygrad_edu import Tensor, nn

    x, y, params = work.arrays()
    x, y = Tensor(np.asfortranarray(x) if transposed else x), Tensor(y)
    activation = {"tanh": nn.Tanh, "relu": nn.ReLU, "sigmoid": nn.Sigmoid}[work.activation]
    layers = []
    for weight, bias in zip(params[::2], params[1::2], strict=True):
        layer = nn.Linear(*weight.shape, dtype=work.dtype)
        layer.load_state_dict({"weight": weight, "bias": bias})
        layers += [layer, activation()]
    model = nn.Sequential(*layers[:-1]) if len(layers) > 2 else layers[0]
    criterion = {
        "logistic": nn.binary_cross_entropy_with_logits,
        "softmax": nn.cross_entropy,
        "squared": nn.mse_loss,
    }[work.loss]
    return our_steps(work, model, criterion, x, y, backend, repeat)


def our_steps(work, model, criterion, x, y, backend=None, repeat=False):
    from tinygrad_edu import optim

    if work.optimizer == "adam":
        opt = optim.Adam(model.parameters(), LR)
    else:
        opt = optim.SGD(model.parameters(), LR, MOMENTUM)

    def step(x, y):
        opt.zero_grad()
        loss = criterion(model(x), y)
        loss.backward()
        opt.step()
        return loss

    if backend:
        from tinygrad_edu.jit import jit

        step = jit(step, backend=backend)

    def run(n):
        return step.repeat(n, x, y)[-1].item()

    run.weights = lambda: model.state_dict().values()
    return run if repeat else looped(functools.partial(step, x, y), run.weights)


def pytorch(work, fused=None):
    import torch
    from torch.nn import functional

    x, y, params = work.arrays()
    x, y = torch.tensor(x), torch.tensor(y)
    params = [torch.tensor(np.ascontiguousarray(p.T), requires_grad=True) for p in params]
    layers = list(zip(params[::2], params[1::2], strict=True))
    activation = getattr(torch, work.activation)
    criterion = {
        "logistic": functional.binary_cross_entropy_with_logits,
        "softmax": functional.cross_entropy,
        "squared": functional.mse_loss,
    }[work.loss]
    if work.optimizer == "adam":
        opt = torch.optim.Adam(params, LR, fused=fused)
    else:
        opt = torch.optim.SGD(params, LR, MOMENTUM, fused=fused)

    def step():
        opt.zero_grad()
        h = x
        for layer in layers[:-1]:
            h = activation(functional.linear(h, *layer))
        loss = criterion(functional.linear(h, *layers[-1]), y)
        loss.backward()
        opt.step()
        return loss

    return looped(step, lambda: [p.detach().numpy().T for p in params])


def jax(work, scan=False, asynchronous=True, transposed=False):
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", asynchronous)
    x, y, params = jax.tree.map(jnp.asarray, work.arrays())
    activation = getattr(jax.nn, work.activation)
    x = x.T if transposed else x  # stored beforehand with the long axis innermost

    def forward_transposed(params, h):
        *hidden, (weight, bias) = zip(params[::2], params[1::2], strict=True)
        for w, b in hidden:
            h = activation(w.T @ h + b[:, None])
        return (weight.T @ h).T + bias if len(bias) > 1 else weight[:, 0] @ h + bias

    def loss_of(params, x, y):
        z = forward_transposed(params, x) if transposed else forward(params, x, activation)
        if work.loss == "softmax":
            return -jnp.take_along_axis(jax.nn.log_softmax(z), y[:, None], axis=1).mean()
        y = y.reshape(z.shape)
        if work.loss == "squared":
            return ((z - y) ** 2).mean()
        # Quicker than jax.nn.softplus on most. With `maximum`, the slope at 0 would be wrong.
        return (jnp.where(z >= 0, z, 0) - y * z + jnp.log1p(jnp.exp(-jnp.abs(z)))).mean()

    return jax_steps(work, loss_of, x, y, params, scan)


def jax_steps(work, loss_of, x, y, params, scan=False):
    import jax
    import jax.numpy as jnp

    def step(state, x, y):
        params, m, v, t = state
        loss, grads = jax.value_and_grad(loss_of)(params, x, y)
        if work.optimizer == "momentum":
            m = jax.tree.map(lambda m, g: MOMENTUM * m + g, m, grads)
            return (jax.tree.map(lambda p, m: p - LR * m, params, m), m, v, t), loss
        t = t + 1
        m = jax.tree.map(lambda m, g: BETA1 * m + (1 - BETA1) * g, m, grads)
        v = jax.tree.map(lambda v, g: BETA2 * v + (1 - BETA2) * g * g, v, grads)
        c1, c2 = 1 - BETA1**t, 1 - BETA2**t
        params = jax.tree.map(
            lambda p, m, v: p - LR / c1 * m / (jnp.sqrt(v / c2) + EPS), params, m, v
        )
        return (params, m, v, t), loss

    m, v = (jax.tree.map(jnp.zeros_like, params) for _ in range(2))
    adam = work.optimizer == "adam"
    state = params, m, v if adam else None, jnp.zeros((), work.dtype) if adam else None
    one = jax.jit(step, donate_argnums=0)
    many = jax.jit(
        lambda state, x, y, n: jax.lax.scan(lambda s, _: step(s, x, y), state, length=n),
        static_argnums=3,
        donate_argnums=0,
    )

    def run(n):
        nonlocal state
        if scan:
            state, losses = many(state, x, y, n)
            return float(np.asarray(losses)[-1])
        for _ in range(n):
            state, loss = one(state, x, y)
        return float(loss)

    run.weights = lambda: state[0]
    return run


def numpy_optimizer(work, params):
    """The update in place, for the libraries that have no optimizer that runs step by step."""
    moments = [(np.zeros_like(p), np.zeros_like(p)) for p in params]
    t = 0

    def update(grads):
        nonlocal t
        t += 1
        rate, c2 = LR / (1 - BETA1**t), 1 - BETA2**t
        for p, g, (m, v) in zip(params, grads, moments, strict=True):
            if work.optimizer == "momentum":
                m *= MOMENTUM
                m += g
                p -= LR * m
            else:
                m *= BETA1
                m += (1 - BETA1) * g
                v *= BETA2
                v += (1 - BETA2) * g * g
                p -= rate * m / (np.sqrt(v / c2) + EPS)

    return update


def autograd(work):
    import autograd.numpy as anp
    from autograd import value_and_grad

    if work.loss == "softmax" or work.activation == "sigmoid":  # SciPy is slow to import
        from autograd.scipy.special import expit, logsumexp
    x, y, params = work.arrays()
    activation = {"tanh": anp.tanh, "relu": lambda h: h * (h > 0)}.get(work.activation) or expit
    update, rows = numpy_optimizer(work, params), np.arange(work.rows)

    @value_and_grad
    def loss_and_grads(params):
        z = forward(list(params), x, activation)
        if work.loss == "softmax":
            return anp.mean(logsumexp(z, axis=1) - z[rows, y])
        return anp.mean(anp.logaddexp(0, z) - y * z if work.loss == "logistic" else (z - y) ** 2)

    def step():
        loss, grads = loss_and_grads(params)
        update(grads)
        return loss

    return looped(step, lambda: params)


def mygrad(work, guard=True):
    sys.modules["numba"] = None  # MyGrad would import it, slowly, for layers that are not used here
    import mygrad as mg
    from mygrad import nnet

    x, y, params = work.arrays()
    x, params = mg.tensor(x, constant=True), [mg.tensor(p) for p in params]
    activation = getattr(nnet.activations, work.activation)
    update = numpy_optimizer(work, [p.data for p in params])

    def step():
        z = forward(params, x, activation)
        if work.loss == "softmax":
            loss = nnet.losses.softmax_crossentropy(z, y)
        else:
            loss = (mg.logaddexp(0, z) - y * z if work.loss == "logistic" else (z - y) ** 2).mean()
        loss.backward()
        update([p.grad for p in params])
        return loss

    # Its guard stops writes to arrays in a graph, as ours does. Turning it off is its speed tip.
    run = looped(step, lambda: [p.data for p in params])
    return run if guard else functools.wraps(run)(mg.mem_guard_off(run))


def by_hand(work):
    """NumPy, with the derivatives worked out on paper and no checks."""
    x, y, params = work.arrays()
    update, rows = numpy_optimizer(work, params), np.arange(work.rows)
    ones = np.ones(work.rows, work.dtype)
    activation, slope = {
        "tanh": (np.tanh, lambda h: 1 - h * h),
        "relu": (lambda h: np.maximum(h, 0), lambda h: h > 0),
        "sigmoid": (lambda h: 1 / (1 + np.exp(-h)), lambda h: h * (1 - h)),
    }[work.activation]

    def step():
        inputs = [x]
        for i in range(0, len(params) - 2, 2):
            inputs.append(activation(inputs[-1].dot(params[i]) + params[i + 1]))
        z = inputs[-1].dot(params[-2]) + params[-1]
        if work.loss == "logistic":
            loss = (np.maximum(z, 0) - z * y + np.log1p(np.exp(-np.abs(z)))).sum() / z.size
            error = (1 / (1 + np.exp(-z)) - y) / z.size
        elif work.loss == "squared":
            difference = z - y
            loss, error = (difference * difference).sum() / z.size, difference * (2 / z.size)
        else:
            error = np.exp(z - z.max(axis=1, keepdims=True))
            error /= error.sum(axis=1, keepdims=True)
            loss = -np.log(error[rows, y]).sum() / len(z)
            error[rows, y] -= 1
            error /= len(z)
        grads = []
        for i in reversed(range(len(inputs))):
            grads[:0] = inputs[i].T.dot(error), ones.dot(error)
            if i:
                error = error.dot(params[2 * i].T) * slope(inputs[i])
        update(grads)
        return loss

    return looped(step, lambda: params)


CONTENDERS = {
    "plain": ours,
    "jit": functools.partial(ours, backend="numpy"),
    "jit, repeat": functools.partial(ours, backend="numpy", repeat=True),
    "jit, Numba": functools.partial(ours, backend="numba"),
    "jit, Numba, repeat": functools.partial(ours, backend="numba", repeat=True),
    "jit, Numba, x transposed": functools.partial(ours, backend="numba", transposed=True),
    "jit, Numba, repeat, x transposed": functools.partial(
        ours, backend="numba", repeat=True, transposed=True
    ),
    "PyTorch": pytorch,
    "PyTorch, fused": functools.partial(pytorch, fused=True),
    "autograd": autograd,
    "MyGrad": mygrad,
    "MyGrad, unguarded": functools.partial(mygrad, guard=False),
    "NumPy by hand": by_hand,
    "JAX, jit": jax,
    "JAX, jit, synchronous": functools.partial(jax, asynchronous=False),
    "JAX, jit, x transposed": functools.partial(jax, transposed=True),
    "JAX, scan": functools.partial(jax, scan=True),
    "JAX, scan, x transposed": functools.partial(jax, scan=True, transposed=True),
}
