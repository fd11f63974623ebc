"""Judge the checker on random formulas, careless ones included, whose exact gradient is known.

    python benchmarks/random_formulas.py --formulas 4000 --decades 3

Each is checked twice: with its gradient, from mpmath at 500 digits, and with that gradient 0.011%
too large. Formulas that float64 cannot evaluate to six digits, or to 1e-14, are left out.
"""

import argparse
import random
from collections import Counter

import mpmath
import numpy as np

from tinygrad_edu.check import check_formula

UNARY = [
    "sin({})", "exp({})", "tanh({})", "log(abs({}))", "sqrt(abs({}))", "abs({})", "max({}, 0)",
    "({})**2", "(1 / (1 + exp(-{})))", "log(1 + exp({}))",
]  # fmt: skip


def bounded_exp(x):
    if abs(x) > 700:
        raise OverflowError
    return mpmath.exp(x)


EXACT = {name: getattr(mpmath, name) for name in ("sin", "tanh", "log", "sqrt")}
EXACT["exp"] = bounded_exp
FLOAT = {name: getattr(np, name) for name in EXACT}


def number(rng, decades):
    return float(f"{rng.choice([-1, 1]) * 10 ** rng.uniform(-decades, decades):.4g}")


def expression(rng, depth, decades):
    if depth == 0:
        return f"x[{rng.randrange(2)}]"
    inner, kind = expression(rng, depth - 1, decades), rng.random()
    if kind < 0.45:
        return rng.choice(UNARY).format(inner)
    if kind < 0.65:
        return f"({number(rng, decades)} {rng.choice('+*')} {inner})"
    return f"({inner} {rng.choice('+-*/')} {expression(rng, rng.randrange(depth), decades)})"


@mpmath.workdps(500)
def exact(text, x):
    """The value and the gradient, or NaN where there is none."""
    f, x, step = eval(f"lambda x: {text}", EXACT), mpmath.matrix(x), mpmath.mpf(10) ** -100
    try:
        slopes = [(f(x + step * e) - f(x - step * e)) / (2 * step) for e in axes()]
        return float(f(x)), np.array(slopes, dtype=float)
    except (ZeroDivisionError, OverflowError):
        return np.nan, np.full(2, np.nan)


def axes():
    return mpmath.matrix([1, 0]), mpmath.matrix([0, 1])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--formulas", type=int, default=1000)
    parser.add_argument("--decades", type=float, default=1, help="numbers span 10**±decades")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    rng, verdicts, done = random.Random(options.seed), Counter(), 0
    np.seterr(all="ignore")
    while done < options.formulas:
        text = expression(rng, rng.randint(1, 5), options.decades)
        x = np.array([number(rng, options.decades) for _ in range(2)])
        f, (value, gradient) = eval(f"lambda x: {text}", FLOAT), exact(text, x)
        if not (np.isfinite(gradient).all() and abs(f(x) - value) <= 1e-6 * abs(value) + 1e-14):
            continue
        done += 1
        claims = {"right": gradient}
        if abs(gradient).max() * max(1, *abs(x)) > 1e-9 * max(1, abs(value)):  # not as good as 0
            claims["wrong"] = gradient * 1.00011
        for truth, claim in claims.items():
            verdict = check_formula(f, claim, x, raise_on_failure=False).verdict
            verdicts[truth, verdict] += 1
            if verdict not in (truth, "inconclusive"):
                print(f"{truth}, but called {verdict}: {text} at {x.tolist()}: {gradient}")
    for (truth, verdict), count in sorted(verdicts.items()):
        print(f"{truth} gradients called {verdict}: {count}")


if __name__ == "__main__":
    main()
