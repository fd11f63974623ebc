"""The last stage: the learner's losses and error term, then both tutorials on their engine."""

from typing import Any

import numpy as np

from tinygrad_edu import Tensor
from tinygrad_edu.check.engines.marking import EngineReport, script_fault, show
from tinygrad_edu.check.engines.operations import Array
from tinygrad_edu.check.engines.subject import Subject, as_array

from ..console import progress
from ..tutorials import admissions, applicants, infection

# The loss by step, and the last w0, w1 and w2, from chapter 2 of Etsuji Nakai's TensorFlow book.
BOOK_LOSS = {2_000: 15.165894, 6_000: 8.197757, 10_000: 5.511973, 20_000: 3.623064}
BOOK_WEIGHTS = {"w0": -15.6304, "w1": 0.5603, "w2": 0.492596}

Y, H = np.array([1.0, 0.0, 1.0]), np.array([0.5, 1.5, -2.0])
P = 1 / (1 + np.exp(-H))
TERM = (Y - P) * P * (1 - P)
ERROR_TERM = "error_term(y.data, p.data)"
WRONG_LOSS = "`{}` does not give the right loss for each row."
LOST = "`{}` loses a gradient. Do not use `.data`."
CHECKS = [  # a loss, an expression, its right value, and what a wrong one means
    ("squared_error", "loss.data", (Y - P) ** 2 / 2, WRONG_LOSS),
    ("cross_entropy", "loss.data", -(Y * np.log(P) + (1 - Y) * np.log(1 - P)), WRONG_LOSS),
    ("squared_error", "-h.grad", TERM, LOST),
    ("cross_entropy", "-h.grad", Y - P, LOST),
    ("squared_error", ERROR_TERM, TERM, "`error_term` is not the `-h.grad` of your `{}`."),
]
Row = tuple[str, float, float]  # a figure's name, the learner's value, and the right one


def backward_source(engine: Subject, loss: str) -> str:
    y, h = engine.literal(Y), engine.literal(H)
    return f"y = {y}\nh = {h}\np = h.sigmoid()\nloss = {loss}(y, p)\nloss.sum().backward()"


def mark(engine: Subject) -> EngineReport | str | None:
    needed = ["squared_error", "cross_entropy", "error_term"]
    if absent := [f"`{name}(y, p)`" for name in needed if name not in engine.globals]:
        return f"Not there yet: {', '.join(absent)}."
    for loss, expression, right, cause in CHECKS:
        source = backward_source(engine, loss)
        if (
            fault := script_fault(engine, source, expression, right, cause.format(loss))
        ) is not None:
            return fault
    return None


def leaf(engine: Subject, array: Array) -> Any:
    options = {"requires_grad": True} if engine.keyword else {}
    return engine.globals["Value"](array.copy(), **options)


def train_infection(engine: Subject) -> list[Row]:
    readings, infected = infection.patients(20160512, healthy=20, infected=15)
    x, t = leaf(engine, readings), leaf(engine, infected[:, None])
    w, w0 = leaf(engine, np.zeros((2, 1))), leaf(engine, np.zeros(1))
    adam = engine.globals["Adam"]([w, w0], lr=0.001)

    def loss() -> Any:
        return engine.globals["cross_entropy"](t, (x @ w + w0).sigmoid()).sum()

    rows: list[Row] = []
    with progress(max(BOOK_LOSS), "Training", "step") as advance:
        for step in range(1, max(BOOK_LOSS) + 1):
            adam.zero_grad()
            loss().backward()
            adam.step()
            advance(1)
            if step in BOOK_LOSS:
                rows.append((f"loss at step {step:,}", as_array(loss()).item(), BOOK_LOSS[step]))
                if not is_reached(rows):
                    return rows
    weights = np.append(as_array(w0), as_array(w))
    return [*rows, *zip(BOOK_WEIGHTS, weights, BOOK_WEIGHTS.values(), strict=True)]


def train_admissions(engine: Subject, data: applicants.Applicants) -> list[Row]:
    count = len(data.admit)
    training = np.random.RandomState(42).permutation(count)[: count * 9 // 10]
    inputs, admitted = data.inputs()[training], data.admit[training]
    x, y = leaf(engine, inputs), leaf(engine, admitted[:, None])
    weights = np.random.RandomState(42).normal(scale=6**-0.5, size=(6, 1))
    for _ in range(admissions.EPOCHS):
        w = leaf(engine, weights)
        (engine.globals["squared_error"](y, (x @ w).sigmoid()).sum() / len(training)).backward()
        weights = weights - 0.5 * as_array(w.grad)
    ours, _ = admissions.train_unit(admissions.squared_error, Tensor(inputs), Tensor(admitted))
    names = ["gre", "gpa", *(f"rank {rank}" for rank in applicants.RANKS)]
    return [*zip((f"weight of {x}" for x in names), weights.ravel(), ours.numpy(), strict=True)]


def is_reached(rows: list[Row]) -> bool:
    """The book trained in float32, which moves its figures by up to 5e-4."""
    return all(abs(theirs - right) < 1e-3 for _, theirs, right in rows)


def table(title: str, source: str, rows: list[Row]) -> str:
    lines = [f"  {name:<22}{theirs:>12.6f}{right:>12.6f}" for name, theirs, right in rows]
    return "\n".join([title, f"{'yours':>36}{source:>12}", *lines])


def train(engine: Subject, real: applicants.Applicants | None) -> tuple[bool, str]:
    """Whether the learner's engine reaches the tutorials' figures, and those figures as text."""
    rows = engine.guard.run(train_infection, engine, limited=False)
    tables = [table("Infection screening, by your Adam and cross_entropy:", "the book", rows)]
    if is_reached(rows):
        data, who = real or applicants.simulate(), "real" if real else "simulated"
        rows = engine.guard.run(train_admissions, engine, data, limited=False)
        title = f"Admissions of {who} applicants, by gradient descent on your squared_error:"
        tables.append(table(title, "ours", rows))
    if not is_reached(rows):
        return False, (
            f"{tables[-1]}\n\nEach part is right in a short test, but a long run goes astray. Does "
            "Adam use the\nlr that it is given? Is something kept from one step to the next?"
        )
    lines = [f"The error term, -dloss/dh, at y = {show(Y)} and h = {show(H)}:"]
    for loss, formula in [("squared_error", ERROR_TERM), ("cross_entropy", "y.data - p.data")]:
        lines.append(f"  for {loss}")
        for text in "-h.grad", formula:
            value = engine.evaluate(backward_source(engine, loss), text)
            lines.append(f"    {text:<28}{show(value.round(6))}")
    return True, "\n\n".join([*tables, "\n".join(lines)])
