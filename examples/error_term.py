"""Is the error term of the student-admissions tutorial right? Let the checker decide.

The network is p = sigmoid(x @ w), and the tutorial adds `error term · x` to the weights. For that
to be gradient descent, `error term · x` must equal −∂loss/∂w.

Needs Hypothesis, which searches for a counterexample and shrinks it to small round numbers.
"""

import numpy as np
from hypothesis import Phase, find, settings
from hypothesis import strategies as st
from hypothesis.errors import NoSuchExample

from tinygrad_edu.check import check_formula
from tinygrad_edu.check.properties import arrays


def sigmoid(h):
    return 1 / (1 + np.exp(-h))


def sigmoid_prime(h):
    return sigmoid(h) * (1 - sigmoid(h))


def squared_error(w, x, y):
    return (y - sigmoid(x @ w)) ** 2 / 2


def cross_entropy(w, x, y):
    p = sigmoid(x @ w)
    return -y * np.log(p) - (1 - y) * np.log(1 - p)


def slip(x):
    """The tutorial scales gpa from the wrong column, so that it becomes gre / 4.

    A check sees this only if the loss is given the true data, as it is here.
    """
    return np.array([x[0], x[0] / 4])


# A title, a loss, and the update of the weights for one student with x = [gre, gpa] and h = x @ w.
RIGHT = [
    (
        "Squared error: (y - p) * sigmoid'(h) * x",
        squared_error,
        lambda w, x, y: (y - sigmoid(x @ w)) * sigmoid_prime(x @ w) * x,
    ),
    ("Cross-entropy: (y - p) * x", cross_entropy, lambda w, x, y: (y - sigmoid(x @ w)) * x),
]
WRONG = [
    (
        "As the post prints it: (y - p) * sigmoid'(x) * x * x, for cross-entropy",
        cross_entropy,
        lambda w, x, y: (y - sigmoid(x @ w)) * sigmoid_prime(x) * x * x,
    ),
    (
        "Fault 1 alone: sigmoid' of x, not of h",
        squared_error,
        lambda w, x, y: (y - sigmoid(x @ w)) * sigmoid_prime(x) * x,
    ),
    (
        "Fault 2 alone: x twice",
        squared_error,
        lambda w, x, y: (y - sigmoid(x @ w)) * sigmoid_prime(x @ w) * x * x,
    ),
    (
        "Fault 3 alone: the error term of squared error, for cross-entropy",
        cross_entropy,
        lambda w, x, y: (y - sigmoid(x @ w)) * sigmoid_prime(x @ w) * x,
    ),
    (
        "Fault 4 alone: gpa overwritten, so the update is for another student",
        squared_error,
        lambda w, x, y: (y - sigmoid(slip(x) @ w)) * sigmoid_prime(slip(x) @ w) * slip(x),
    ),
]

# Two features that differ, or several mistakes would look alike.
students = st.tuples(
    arrays((2,)), arrays((2,)).filter(lambda x: abs(x[0]) != abs(x[1])), st.sampled_from([0, 1])
)
SEARCH = settings(derandomize=True, database=None, phases=[Phase.generate, Phase.shrink])


def check(loss, update, student):
    return check_formula(loss, lambda w, x, y: -update(w, x, y), *student, raise_on_failure=False)


def counterexample(loss, update):
    """The simplest (w, x, y) for which the update is not minus the gradient, or None."""
    try:
        return find(
            students,
            lambda student: not check(loss, update, student),
            settings=SEARCH,
        )
    except NoSuchExample:
        return None


def main():
    for title, loss, update in RIGHT + WRONG:
        print(title)
        student = counterexample(loss, update)
        if student is None:
            print("right on every student tried\n")
        else:
            print("w = {}, x = {}, y = {}".format(*student))
            print(check(loss, update, student), end="\n\n")


if __name__ == "__main__":
    main()
