"""Random steps that mix kinds of Python state, which changes between calls.

Each step is written out as a script and run twice, plain and compiled, in separate namespaces.
"""

import random
import warnings

import numpy as np
from numpy.testing import assert_allclose

from tinygrad_edu import Tensor
from tinygrad_edu.nested import flatten

HEADER = """
import collections, dataclasses, enum, functools, math, types
import numpy as np
import tinygrad_edu as tg
from tinygrad_edu import Tensor, nn, optim
rng = np.random.default_rng(0)
model = nn.Sequential(nn.Linear(3, 2, rng=0), nn.Tanh())
opt = optim.Adam(model.parameters(), lr=0.1)
"""

# Ways to hold a value: the definition, and the place. `@` becomes a fresh name, and `?` a value.
PLACES = [
    ("@ = ?", "@"),
    ("@ = [0, [?]]", "@[1][0]"),
    ("@ = {'a': 1, (2, 3): ?}", "@[2, 3]"),
    ("@ = collections.OrderedDict(k=?)", "@['k']"),
    ("@ = {model[0].bias: ?}", "@[model[0].bias]"),
    ("@ = types.SimpleNamespace(v=?)", "@.v"),
    ("@ = types.ModuleType('settings'); @.v = ?", "@.v"),
    ("@ = collections.namedtuple('Pair', 'a b')(1, [?])", "@.b[0]"),
    ("@ = dataclasses.make_dataclass('Config', ['v'], slots=True)(?)", "@.v"),
    ("class B@: v = ?\nclass @(B@): pass", "@.v"),
    ("class C@: v = ?\n@ = C@()", "@.v"),
    ("def @(): pass\n@.v = ?", "@.v"),
    ("def f@(box=[?]): return box\n@ = functools.partial(f@)", "@()[0]"),
    ("@ = (lambda box: lambda: box)([?])", "@()[0]"),
    ("model[1].@ = ?", "model[1].@"),
    (
        "class C@:\n  _v = ?\n  @property\n  def v(self): return self._v\n"
        "  @v.setter\n  def v(self, new): self._v = new * 0.5\n@ = C@()",
        "@.v",
    ),
]
UNLISTED_PLACES = [
    ("@ = collections.UserDict(k=?)", "@['k']"),
    ("@ = collections.deque([?])", "@[0]"),
]
VALUES = ["2", "-1", "0", "0.5", "-0.0", "3.0", "True", "np.float32(1.5)", "np.int64(2)"]
VALUES += ["np.array(2.0)", "np.array([1.0, -2.0, 3.0])", "np.arange(3)", "Tensor([0.5, 1.0, 2.0])"]

# What a step does with two places, P and Q.
STATEMENTS = [
    "x = x * P",
    "x = x + Q * P",
    "P = P * 0.5 + 1",
    "P += 1",
    "P, Q = Q, P",
    "P = Q",
    "P = x.mean().item()",
    "P = x[0] * 1",
    "x = -x if np.sum(P) > 1 else x",
    "x = x * (2 if (P == 2) is True else 3)",
    "x = x + isinstance(P, int) + isinstance(Q, float | np.ndarray)",
    "x = x + math.cos(np.sum(P))",
    "x = x + sum([np.sum(v) for v in (P, Q)])",
    "x = x * (rng.random(x.shape) > 0.3)",
    "x = x + rng.normal() * P",
    "x = x * 1; row = x[0]; x[:, 1:] *= 2; row += P; x = x + row",
    "opt.lr = 0.1 / (1 + abs(float(np.sum(P))))",
    "with tg.no_grad(): x = x + model(x).sum().item()",
    "match P:\n        case int(): x = x + 1\n        case float(): x = x - 1",
]
TRAINING = "opt.zero_grad(); loss = model(x).square().mean(); loss.backward(); opt.step()"
CHANGES = ["P = ?", "P = ?", "P = P + 1", "P += 1", "P = Q", "opt.lr = 0.03", "rng.random()"]
CHANGES += ["model[0].weight.data[0] += 1", "opt.step()", "model[0].bias.grad = None"]


def generate(seed):
    """A script that defines step(x) and state(), and the lines to run after it."""
    pick = random.Random(seed)
    kinds = PLACES + UNLISTED_PLACES * (seed % 5 == 4)
    script, places = [HEADER], []
    for i, (definition, place) in enumerate(pick.choices(kinds, k=3)):
        named = definition.replace("@p", "#p").replace("@v", "#v").replace("@", f"s{i}")
        script.append(named.replace("#", "@").replace("?", pick.choice(VALUES)))
        places.append(place.replace("@", f"s{i}"))

    def filled(line):
        p, q = pick.sample(places, 2)
        line = line.replace("P", "{0}").replace("Q", "{1}").format(p, q)
        return line.replace("?", pick.choice(VALUES))

    body = [*map(filled, pick.choices(STATEMENTS, k=4)), *[TRAINING] * (seed % 2)]
    result = f"return {'loss' if seed % 2 else 'x'}, np.sum({pick.choice(places)})"
    script.append("\n    ".join(["def step(x):", "global s0, s1, s2", *body, result]))
    state = ", ".join([*places, "model.state_dict()", "opt.state", "opt.lr", "rng.random()"])
    script.append(f"def state(): return [{state}]")
    return "\n".join(script), [filled(pick.choice(CHANGES)) for _ in range(4)]


def run(script, changes, wrap):
    space = {"__name__": "generated"}
    exec(script, space)
    step, x, seen = wrap(space["step"]), np.linspace(-1, 1, 6).reshape(2, 3), []

    def note(values):
        for value in flatten(values)[0].values():
            array = value.numpy() if isinstance(value, Tensor) else np.array(value)
            seen.append((type(value), array))

    for i, change in enumerate(["pass", *changes]):
        try:
            exec(change, space)
            for _ in range(2):
                note([step(x + i), space["state"]()])
            if hasattr(step, "repeat"):
                step.repeat(4, x)
            else:
                [step(x) for _ in range(4)]
        except (TypeError, ValueError, ArithmeticError, RuntimeError) as error:
            seen.append((type(error), np.array(0)))
        note(space["state"]())
    return seen, step


def test_generated_steps_match_the_plain_function(jit):
    seeds = range(40) if jit.keywords["backend"] == "numpy" else range(100, 103)
    compiled = 0
    for seed in seeds:
        script, changes = generate(seed)
        expected, _ = run(script, changes, lambda f: f)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "jit runs this function uncompiled")
            got, step = run(script, changes, jit)
        story = f"seed {seed}:\n{script}\n{changes}"
        assert [kind for kind, _ in got] == [kind for kind, _ in expected], story
        for (_, mine), (_, theirs) in zip(got, expected, strict=True):
            assert_allclose(mine, theirs, rtol=1e-5, atol=1e-7, strict=True, err_msg=story)
        compiled += step.plain_calls < 10
    assert compiled > len(seeds) / 2  # or the test would compare the plain function with itself
