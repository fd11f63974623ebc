"""The last stage: the learner's losses and error term, then both tutorials on their engine."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_edu import Tensor
from tinygrad_edu.check.engines.guard import Crash
from tinygrad_edu.check.engines.marking import show, wrap
from tinygrad_edu.check.engines.operations import Array
from tinygrad_edu.check.engines.subject import Subject, read

from ..console import progress
from ..tutorials import admissions, applicants, infection

# The loss by step, and the last w0, w1 and w2, from chapter 2 of Etsuji Nakai's TensorFlow book.
BOOK_LOSS = {2_000: 15.165894, 6_000: 8.197757, 10_000: 5.511973, 20_000: 3.623064}
BOOK_WEIGHTS = {"w0": -15.6304, "w1": 0.5603, "w2": 0.492596}

Y, H = np.array([1.0, 0.0, 1.0]), np.array([0.5, 1.5, -2.0])
P = 1 / (1 + np.exp(-H))
LOSSES = {
    "squared_error": (Y - P) ** 2 / 2,
    "cross_entropy": -(Y * np.log(P) + (1 - Y) * np.log(1 - P)),
}
Row = tuple[str, float, float]  # a figure's name, the learner's value, and the right one


def backward_source(engine: Subject, loss: str) -> str:
    return (
        f"import numpy as np\ny = {engine.literal(Y)}\nh = {engine.literal(H)}\n"
        f"p = h.sigmoid()\nloss = {loss}(y, p)\nloss.sum().backward()"
    )


def mark(engine: Subject, definitions: dict[str, Any]) -> str | None:
    if absent := [name for name in [*LOSSES, "error_term"] if name not in definitions]:
        return f"Not there yet: {', '.join(f'`{name}(y, p)`' for name in absent)}."
    checks = [
        (name, "loss.data", value, f"`{name}` does not give the right loss for each row.")
        for name, value in LOSSES.items()
    ]
    term = (Y - P) * P * (1 - P)
    checks += [
        ("squared_error", "-h.grad", term, "`squared_error` loses a gradient. Do not use `.data`."),
        (
            "cross_entropy",
            "-h.grad",
            Y - P,
            "`cross_entropy` loses a gradient. Do not use `.data`.",
        ),
        (
            "squared_error",
            "error_term(y.data, p.data)",
            term,
            "`error_term` is not `-h.grad`, which your own engine finds for the squared error.",
        ),
    ]
    for loss, expression, right, cause in checks:
        source = backward_source(engine, loss)
        program = f"{source}\nprint({expression})"
        try:
            actual = evaluate(engine, expression, engine.execute(source, dict(definitions)))
        except Crash as crash:
            return f"This raises an exception.\n\n{program}\n\n{crash}"
        if not engine.agree(actual, right):
            return f"{wrap(cause)}\n\n{program}\n# right:  {show(right)}\n# actual: {show(actual)}"
    return None


def evaluate(engine: Subject, expression: str, variables: dict[str, Any]) -> Array:
    return np.array(engine.execute(f"_ = np.asarray({expression}, float)", variables)["_"])


def train_infection(engine: Subject, definitions: dict[str, Any]) -> list[Row]:
    readings, infected = infection.patients(20160512, healthy=20, infected=15)
    x, t = engine.make(readings), engine.make(infected[:, None])
    w, w0 = engine.make(np.zeros((2, 1))), engine.make(np.zeros(1))
    adam = definitions["Adam"]([w, w0], lr=0.001)

    def loss() -> Any:
        return definitions["cross_entropy"](t, (x @ w + w0).sigmoid()).sum()

    rows: list[Row] = []
    with progress(max(BOOK_LOSS), "Training", "step") as advance:
        for step in range(1, max(BOOK_LOSS) + 1):
            adam.zero_grad()
            loss().backward()
            adam.step()
            advance(1)
            if step in BOOK_LOSS:
                rows.append((f"loss at step {step:,}", numbers(loss())[0], BOOK_LOSS[step]))
                if not is_reached(rows):
                    return rows
    return [*rows, *zip(BOOK_WEIGHTS, numbers(w0) + numbers(w), BOOK_WEIGHTS.values(), strict=True)]


def train_admissions(
    engine: Subject, definitions: dict[str, Any], data: applicants.Applicants
) -> list[Row]:
    count = len(data.admit)
    training = np.random.RandomState(42).permutation(count)[: count * 9 // 10]
    inputs, admitted = data.inputs()[training], data.admit[training]
    x, y = engine.make(inputs), engine.make(admitted[:, None])
    weights = np.random.RandomState(42).normal(scale=6**-0.5, size=(6, 1))
    for _ in range(admissions.EPOCHS):
        w = engine.make(weights)
        (definitions["squared_error"](y, (x @ w).sigmoid()).sum() / len(training)).backward()
        weights = weights - 0.5 * np.asarray(read(w, "grad"))
    ours, _ = admissions.train_unit(admissions.squared_error, Tensor(inputs), Tensor(admitted))
    names = ["gre", "gpa", *(f"rank {rank}" for rank in applicants.RANKS)]
    return [*zip((f"weight of {x}" for x in names), weights.ravel(), ours.numpy(), strict=True)]


def numbers(value: object) -> list[float]:
    return [float(x) for x in np.ravel(np.asarray(read(value, "data")))]


def is_reached(rows: list[Row]) -> bool:
    """The book trained in float32, which moves its figures by up to 5e-4."""
    return all(abs(theirs - right) < 1e-3 for _, theirs, right in rows)


def table(title: str, source: str, rows: list[Row]) -> str:
    lines = [f"  {name:<22}{theirs:>12.6f}{right:>12.6f}" for name, theirs, right in rows]
    return "\n".join([title, f"{'yours':>36}{source:>12}", *lines])


def train(
    engine: Subject, definitions: dict[str, Any], real: applicants.Applicants | None
) -> tuple[bool, str]:
    """Whether the learner's engine reaches the tutorials' figures, and those figures as text."""
    data, who = real or applicants.simulate(), "real" if real else "simulated"
    jobs: list[tuple[str, str, Callable[[], list[Row]]]] = [
        (
            "Infection screening, by your Adam and cross_entropy:",
            "the book",
            lambda: train_infection(engine, definitions),
        ),
        (
            f"Admissions of {who} applicants, by gradient descent on your squared_error:",
            "ours",
            lambda: train_admissions(engine, definitions, data),
        ),
    ]
    tables = []
    for title, source, job in jobs:
        rows = engine.guard.run(job, limited=False)
        tables.append(table(title, source, rows))
        if not is_reached(rows):
            return False, (
                f"{tables[-1]}\n\nEach part is right in a short test, but a long run goes astray. "
                "Look for\nsomething that is kept from one step to the next."
            )
    lines = [f"The error term, -dloss/dh, at y = {show(Y)} and h = {show(H)}:"]
    for loss, formula in [
        ("squared_error", "error_term(y.data, p.data)"),
        ("cross_entropy", "y.data - p.data"),
    ]:
        variables = engine.execute(backward_source(engine, loss), dict(definitions))
        lines.append(f"  for {loss}")
        for text in "-h.grad", formula:
            lines.append(f"    {text:<28}{show(evaluate(engine, text, variables).round(6))}")
    return True, "\n\n".join([*tables, "\n".join(lines)])
