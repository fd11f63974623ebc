"""Mark the learner's Adam against the paper's, and against the usual ways to get it wrong."""

import numpy as np

from tinygrad_edu.check.engines.marking import EngineReport, script_fault
from tinygrad_edu.check.engines.operations import Array
from tinygrad_edu.check.engines.subject import Subject

SLOPES = [3.0, -1.0, 0.5]
START = np.array([1.0, 2.0, 3.0])  # w, then b
DIRECTION = np.array([1.0, 1e-8, -2.0])  # only a gradient as small as eps shows where eps is

PROGRAM = """\
w = {w}
b = {b}
x = {x}
adam = Adam([w, b], lr=0.1)
for slope in {slopes}:
    adam.zero_grad()
    (((w * x).sum() - 2 * b) * slope).backward()
    adam.step()
"""

MISTAKES = {
    "still": "`step()` leaves the parameters as they were. Assign to each one's `.data`.",
    "uphill": "`step()` goes uphill. Subtract the step from `.data`.",
    "uncorrected": "the hats are missing: m and v are not divided by `1 - 0.9 ** t` and the like.",
    "eps inside": "the 1e-8 is under the square root. It belongs after it.",
    "uncleared": "`zero_grad()` does not clear the gradients, so each includes the earlier ones.",
    "forgetful": "`m` and `v` are not kept from one step to the next.",
    "stuck": "`t` stays at 1. It must count the steps.",
    "hasty": "`t` goes up for every parameter. It must go up once in each step().",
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


def mark(engine: Subject) -> EngineReport | str | None:
    if "Adam" not in engine.globals:
        return "The file has no class Adam yet."
    w, b, x = (engine.literal(np.asarray(part)) for part in (START[:2], START[2], DIRECTION[:2]))
    return script_fault(
        engine,
        PROGRAM.format(w=w, b=b, x=x, slopes=SLOPES),
        "np.append(w.data, b.data)",
        expected(),
        "three steps of Adam end in the wrong place. Is `t` 1 in the first step? Does each "
        "parameter keep its own m and v, without the hats?",
        {cause: expected(mistake) for mistake, cause in MISTAKES.items()},
    )
