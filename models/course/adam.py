"""Mark the learner's Adam against the paper's, and against the usual ways to get it wrong."""

from typing import Any

import numpy as np

from tinygrad_edu.check.engines.guard import Crash
from tinygrad_edu.check.engines.marking import show, wrap
from tinygrad_edu.check.engines.operations import Array
from tinygrad_edu.check.engines.subject import Subject, read

SLOPES = [3.0, -1.0, 0.5]
START = np.array([1.0, 2.0, 3.0])  # w, then b
DIRECTION = np.array([1.0, 1e-8, -2.0])  # only a gradient as small as eps shows where eps is

PROGRAM = """\
import numpy as np
w = {w}
b = {b}
x = {x}
adam = Adam([w, b], lr=0.1)
for slope in {slopes}:
    adam.zero_grad()
    (((w * x).sum() - 2 * b) * slope).backward()
    adam.step()

print(w.data, b.data)"""

MISTAKES = {
    "still": "step() leaves the parameters as they were. Assign to each one's `.data`.",
    "uphill": "step() goes uphill. Subtract the step from `.data`.",
    "uncorrected": "m and v are not divided by `1 - beta ** t`, so the first steps are too long.",
    "eps inside": "eps is under the square root. It belongs after it.",
    "uncleared": "zero_grad() does not clear the gradients, so each includes the earlier ones.",
    "forgetful": "m and v are not kept from one step to the next.",
    "stuck": "t stays at 1. It must count the steps.",
    "hasty": "t goes up for every parameter. It must go up once in each step().",
}


def expected(mistake: str = "") -> Array:
    """Where Adam takes the parameters, if it makes this one of the MISTAKES."""
    position, m, v = START, np.zeros(3), np.zeros(3)
    for step, slope in enumerate(SLOPES, 1):
        grad = DIRECTION * (sum(SLOPES[:step]) if mistake == "uncleared" else slope)
        kept = mistake != "forgetful"
        m, v = 0.9 * m * kept + 0.1 * grad, 0.999 * v * kept + 0.001 * grad**2
        counts = {"uncorrected": np.inf, "stuck": 1, "hasty": 2 * step - np.array([1, 1, 0])}
        t = np.asarray(counts.get(mistake, step))
        mean, square = m / (1 - 0.9**t), v / (1 - 0.999**t)
        size = np.sqrt(square + 1e-8) if mistake == "eps inside" else np.sqrt(square) + 1e-8
        position = position - {"still": 0, "uphill": -0.1}.get(mistake, 0.1) * mean / size
    return position


def mark(engine: Subject, definitions: dict[str, Any]) -> str | None:
    if "Adam" not in definitions:
        return "The file has no class Adam yet."
    w, b, x = (engine.literal(np.asarray(part)) for part in (START[:2], START[2], DIRECTION[:2]))
    program = PROGRAM.format(w=w, b=b, x=x, slopes=SLOPES)
    try:
        variables = engine.execute(program, dict(definitions))
        parts = [engine.guard.run(read, variables[name], "data") for name in "wb"]
    except Crash as crash:
        return f"Three steps of Adam raise an exception.\n\n{program}\n\n{crash}"
    actual, right = np.hstack([np.ravel(part) for part in parts]), expected()
    if engine.agree(actual, right):
        return None
    causes = (text for name, text in MISTAKES.items() if engine.agree(actual, expected(name)))
    cause = next(causes, "Three steps of Adam end in the wrong place.")
    return (
        f"{wrap(cause)}\n\n{program}\n# right:  {show(right[:2])} {show(right[2])}\n"
        f"# actual: {' '.join(map(show, parts))}"
    )
