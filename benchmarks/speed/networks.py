"""A CNN, a transformer and an LSTM, in float32 with Adam, each written once for each library.

Every contender starts from the weights of `our_model`.
"""

import functools
import sys
from dataclasses import dataclass

import numpy as np
from contenders import jax_steps, looped, numpy_optimizer, our_steps
from workloads import LR

F32 = {"dtype": np.float32}
CLASSES, VOCABULARY = 10, 65


@dataclass(frozen=True)
class Network:
    name: str
    kind: str  # "cnn", "gpt" or "lstm"
    batch: int
    length: int  # of an image's side, or of a sequence
    width: int  # the first convolution's channels, the model's width, or the hidden units
    depth: int = 2  # transformer blocks
    activation: str = "relu"  # or "gelu", in the transformer
    dtype, optimizer = "float32", "adam"

    def data(self):
        rng = np.random.default_rng(0)
        if self.kind == "gpt":
            x = rng.integers(VOCABULARY, size=(self.batch, self.length))
            return x, rng.integers(VOCABULARY, size=x.size)
        image = self.batch, 1, self.length, self.length
        x = rng.normal(size=image if self.kind == "cnn" else (self.length, self.batch, 16))
        return x.astype(np.float32), rng.integers(CLASSES, size=self.batch)


NETWORKS = [
    Network("CNN (8, 16), 32 images of 8×8", "cnn", 32, 8, 8),
    Network("CNN (8, 16), 64 images of 28×28", "cnn", 64, 28, 8),
    Network("transformer, 2 blocks of 64, 16×32 tokens", "gpt", 16, 32, 64),
    Network("LSTM of 64, 30 steps, batch 32", "lstm", 32, 30, 64),
    Network("CNN (16, 32), 20 images of 16×16", "cnn", 20, 16, 16),
    Network("transformer, GELU, 3 blocks of 48, 6×50 tokens", "gpt", 6, 50, 48, 3, "gelu"),
    Network("LSTM of 128, 12 steps, batch 10", "lstm", 10, 12, 128),
]
HEADS = 4


def our_model(work):
    from tinygrad_edu import nn

    n, options = work.width, {"rng": np.random.default_rng(1), **F32}
    if work.kind == "cnn":
        return nn.Sequential(
            *(nn.Conv2d(1, n, 3, padding=1, **options), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(n, 2 * n, 3, padding=1, **options), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Flatten(), nn.Linear(2 * n * (work.length // 4) ** 2, CLASSES, **options)),
        )

    class LSTM(nn.Module):
        def __init__(self):
            self.cell, self.head = nn.LSTMCell(16, n, **options), nn.Linear(n, CLASSES, **options)

        def forward(self, inputs):
            state = None
            for x in inputs:
                state = self.cell(x, state)
            return self.head(state[0])

    class Block(nn.Module):
        def __init__(self):
            self.norm1, self.qkv = nn.LayerNorm(n, **F32), nn.Linear(n, 3 * n, **options)
            self.merge, self.norm2 = nn.Linear(n, n, **options), nn.LayerNorm(n, **F32)
            self.up, self.down = nn.Linear(n, 4 * n, **options), nn.Linear(4 * n, n, **options)
            self.activation = nn.GELU() if work.activation == "gelu" else nn.ReLU()

        def forward(self, x):
            qkv = self.qkv(self.norm1(x)).reshape(*x.shape[:2], 3, HEADS, -1)
            heads = nn.scaled_dot_product_attention(*qkv.transpose(2, 0, 3, 1, 4), is_causal=True)
            x = x + self.merge(heads.swapaxes(1, 2).reshape(x.shape))
            return x + self.down(self.activation(self.up(self.norm2(x))))

    class GPT(nn.Module):
        def __init__(self):
            self.tokens = nn.Embedding(VOCABULARY, n, **options)
            self.positions = nn.Embedding(work.length, n, **options)
            self.blocks = nn.Sequential(*[Block() for _ in range(work.depth)])
            self.head = nn.Linear(n, VOCABULARY, **options)

        def forward(self, x):
            return self.head(self.blocks(self.tokens(x) + self.positions.weight).reshape(-1, n))

    return GPT() if work.kind == "gpt" else LSTM()


def start(work):
    """The starting weights, in the order in which the functions below take them."""
    return list(our_model(work).state_dict().values())


def ours(work, **options):
    from tinygrad_edu import Tensor, nn

    return our_steps(work, our_model(work), nn.cross_entropy, *map(Tensor, work.data()), **options)


def pytorch(work, tuned=False):
    """Tuned, it has the fused Adam, channels last in images, and the whole-sequence LSTM."""
    import torch
    from torch.nn import functional as f

    x, y = map(torch.tensor, work.data())
    params = [torch.tensor(p) for p in start(work)]
    if tuned and work.kind == "cnn":
        x, *params = [
            p.to(memory_format=torch.channels_last) if p.ndim == 4 else p for p in (x, *params)
        ]
    params = [p.requires_grad_() for p in params]

    def linear(h, weight, bias):
        return f.linear(h, weight.T, bias)

    def cnn(w1, b1, w2, b2, *head):
        h = f.max_pool2d(f.conv2d(x, w1, b1, padding=1).relu(), 2)
        return linear(f.max_pool2d(f.conv2d(h, w2, b2, padding=1).relu(), 2).flatten(1), *head)

    def lstm(*params):
        zeros = torch.zeros(1, work.batch, work.width)
        if tuned:  # what nn.LSTM calls
            h = torch.lstm(x, (zeros, zeros), params[:4], True, 1, 0.0, True, False, False)[1][0]
        else:
            h = c = zeros[0]
            for step in x:
                h, c = torch.lstm_cell(step, (h, c), *params[:4])
        return linear(h, *params[4:])

    def gpt(tokens, positions, *rest):
        h, shape = f.embedding(x, tokens) + positions, (work.width,)
        for p in (rest[i : i + 12] for i in range(0, 12 * work.depth, 12)):
            qkv = linear(f.layer_norm(h, shape, *p[:2]), *p[2:4]).view(*x.shape, 3, HEADS, -1)
            heads = f.scaled_dot_product_attention(*qkv.permute(2, 0, 3, 1, 4), is_causal=True)
            h = h + linear(heads.transpose(1, 2).reshape(h.shape), *p[4:6])
            up = linear(f.layer_norm(h, shape, *p[6:8]), *p[8:10])
            h = h + linear(getattr(f, work.activation)(up), *p[10:])
        return linear(h.flatten(0, 1), *rest[-2:])

    model = {"cnn": cnn, "lstm": lstm, "gpt": gpt}[work.kind]
    opt = torch.optim.Adam(params, LR, fused=tuned or None)

    def step():
        opt.zero_grad()
        loss = f.cross_entropy(model(*params), y)
        loss.backward()
        opt.step()
        return loss

    return looped(step, lambda: [p.detach().numpy() for p in params])


def jax(work, unroll=1, asynchronous=True):
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_cpu_enable_async_dispatch", asynchronous)

    def cnn(x, w1, b1, w2, b2, weight, bias):
        h = x.transpose(0, 2, 3, 1)  # channels last, which XLA prefers
        for w, b in (w1, b1), (w2, b2):
            layout = "NHWC", "OIHW", "NHWC"
            h = jax.nn.relu(
                jax.lax.conv_general_dilated(h, w, (1, 1), "SAME", None, None, layout) + b
            )
            n, rows, columns, channels = h.shape  # pooling by reshape is quicker than reduce_window
            h = h.reshape(n, rows // 2, 2, columns // 2, 2, channels).max((2, 4))
        return h.transpose(0, 3, 1, 2).reshape(len(h), -1) @ weight + bias

    def lstm(x, w_ih, w_hh, b_ih, b_hh, weight, bias):
        def cell(state, from_input):
            i, f, g, o = jnp.split(from_input + state[0] @ w_hh.T, 4, axis=1)
            c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
            return (jax.nn.sigmoid(o) * jnp.tanh(c), c), None

        zeros = jnp.zeros((work.batch, work.width), x.dtype)
        (h, _), _ = jax.lax.scan(cell, (zeros, zeros), x @ w_ih.T + b_ih + b_hh, unroll=unroll)
        return h @ weight + bias

    def norm(h, weight, bias):
        return jax.nn.standardize(h, epsilon=1e-5) * weight + bias

    def gpt(x, tokens, positions, *rest):
        h = (tokens[x] + positions).reshape(-1, work.width)
        gelu = functools.partial(jax.nn.gelu, approximate=False)
        for p in (rest[i : i + 12] for i in range(0, 12 * work.depth, 12)):
            qkv = (norm(h, *p[:2]) @ p[2] + p[3]).reshape(*x.shape, 3, HEADS, -1)
            q, k, v = qkv.transpose(2, 0, 3, 1, 4)
            scores = jnp.where(jnp.tri(work.length), q @ k.mT * q.shape[-1] ** -0.5, -jnp.inf)
            h = h + (jax.nn.softmax(scores) @ v).swapaxes(1, 2).reshape(h.shape) @ p[4] + p[5]
            up = norm(h, *p[6:8]) @ p[8] + p[9]
            h = h + (gelu if work.activation == "gelu" else jax.nn.relu)(up) @ p[10] + p[11]
        return h @ rest[-2] + rest[-1]

    def loss_of(params, x, y):
        z = {"cnn": cnn, "lstm": lstm, "gpt": gpt}[work.kind](x, *params)
        return -jnp.take_along_axis(jax.nn.log_softmax(z), y[:, None], axis=1).mean()

    return jax_steps(work, loss_of, *jax.tree.map(jnp.asarray, (*work.data(), start(work))))


def mygrad(work):
    """The CNN alone: MyGrad has no attention, normalisation over features or LSTM."""
    sys.modules["numba"] = None  # MyGrad would import it, slowly, for layers that are not used here
    import mygrad as mg
    from mygrad import nnet

    (x, y), params = work.data(), [mg.tensor(p) for p in start(work)]
    update = numpy_optimizer(work, [p.data for p in params])

    def step():
        h = x
        for w, b in params[:2], params[2:4]:
            h = nnet.conv_nd(h, w, stride=1, padding=1) + b.reshape(-1, 1, 1)
            h = nnet.max_pool(nnet.relu(h), (2, 2), 2)
        loss = nnet.softmax_crossentropy(h.reshape(len(h), -1) @ params[4] + params[5], y)
        loss.backward()
        update([p.grad for p in params])
        return loss

    return looped(mg.mem_guard_off(step), lambda: [p.data for p in params])


def products(work):
    """A floor: only the matrix products of a transformer's step, forward and backward."""
    rows, n, length = work.batch * work.length, work.width, work.length
    batch = (work.batch, HEADS)
    block = [((), rows, n, 3 * n), ((), rows, n, n), ((), rows, n, 4 * n), ((), rows, 4 * n, n)]
    block += [(batch, length, n // HEADS, length), (batch, length, length, n // HEADS)]
    arrays = [
        [np.ones((*batch, *shape), np.float32) for shape in ((i, j), (j, k), (i, k))]
        for batch, i, j, k in [*block * work.depth, ((), rows, n, VOCABULARY)]
    ]

    def step():
        for a, b, grad in arrays:
            a @ b, grad @ b.mT, a.mT @ grad
        return np.float32(0)

    return looped(step, None)


def contenders(work):
    every = {
        "plain": ours,
        "jit": functools.partial(ours, backend="numpy"),
        "jit, Numba": functools.partial(ours, backend="numba"),
        "PyTorch": pytorch,
        "PyTorch, tuned": functools.partial(pytorch, tuned=True),
        "JAX, jit": jax,
        "JAX, jit, synchronous": functools.partial(jax, asynchronous=False),
    }
    return (
        every
        | {
            "cnn": {"MyGrad, unguarded": mygrad},
            "gpt": {"matrix products alone": products},
            "lstm": {"JAX, jit, unrolled": functools.partial(jax, unroll=True)},
        }[work.kind]
    )
