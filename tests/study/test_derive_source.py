"""`.source`, run by itself, against backward()."""

import re
import weakref

import numpy as np
import pytest
import scipy.special
from hypothesis import Phase, given, settings

import tinygrad_edu as tg
from tinygrad_edu import GradientError, Tensor, nn
from tinygrad_edu.check.properties import programs
from tinygrad_edu.core import comparisons
from tinygrad_edu.study.derivation import derive


def compiled(derivation):
    """The function that the source defines, with nothing else to lean on."""
    namespace = {}
    exec(derivation.source, namespace)
    imported = set(re.findall(r'TABLE\["(\w+)"\]', derivation.source))
    assert imported <= {"windows", "overlap_add", "first_max", "svd", "eigh", "polygamma"}
    assert imported or "tinygrad" not in derivation.source
    return namespace[derivation.function.__name__]


def assert_right(f, recorded, other):
    """Derive at `recorded`; the source must match backward() there and at `other`."""

    def run(arrays):
        inputs = [Tensor(x, x.dtype.kind == "f", name=f"x{i}") for i, x in enumerate(arrays)]
        loss = f(*inputs)
        loss.backward()
        return loss, inputs

    loss, inputs = run(recorded)
    wanted = [i for i, x in enumerate(inputs) if x.grad is not None]
    derivation = derive(loss, [inputs[i] for i in wanted])
    assert "Not simplified" not in str(derivation)
    assert derivation._repr_latex_().count("&=") >= 2
    function = compiled(derivation)
    for arrays, tensors in (recorded, inputs), (other, run(other)[1]):
        given = {f"x{k}": x for k, x in enumerate(arrays)}
        results = function(**{key: given.get(key, x) for key, x in derivation.arguments.items()})
        for i, result in zip(wanted, results, strict=True):
            tolerance = np.finfo(tensors[i].dtype).eps ** 0.5
            np.testing.assert_allclose(result, tensors[i].grad, tolerance, tolerance, strict=True)


@settings(max_examples=120, phases=[Phase.generate])  # shrinking a derivation takes minutes
@given(programs())
def test_random_programs(program):
    rng = np.random.default_rng(0)
    nearby = [np.asarray(x + rng.uniform(-1e-4, 1e-4, x.shape)) for x in program.arrays]
    assert_right(program.function, program.arrays, nearby)


SAFE, SINGULAR = np.array([[1.0, 2.0], [3.0, 4.0]]), np.array([[4.0, 1.0], [0.0, -1.0]])
TOP = np.array([[True, True], [False, False]])
DROPS = {
    "where": lambda x, top: tg.where(top, x.sqrt(), 0).sum(),
    "other branch": lambda x, top: (
        tg.where(top, 0, x * x).sum() + tg.where(top, x * x.log(), x).sum()
    ),
    "index": lambda x, top: x.sqrt()[0].sum(),
    "index arrays": lambda x, top: x.log()[[0, 0, 0], [1, 1, 0]].sum(),
    "relu": lambda x, top: (x.abs().sqrt() - 0.5).relu().sum(),
    "max": lambda x, top: x.abs().sqrt().max(),
    "through moves": lambda x, top: (1 / x).T.tanh().reshape(4)[::2].sum(),
    "through a sum": lambda x, top: x.sqrt().sum(axis=1)[0] ** 2,
    "through a product": lambda x, top: (x.abs().sqrt() @ np.eye(2))[0].sum(),
    "beside a dense path": lambda x, top: (tg.where(top, x**0.5, 0) + x * x).sum(),
}


@pytest.mark.parametrize("name", DROPS)
@pytest.mark.parametrize("recorded, other", [(SAFE, SINGULAR), (SINGULAR, SAFE)])
def test_dropped_elements_with_infinite_slopes(name, recorded, other):
    assert_right(DROPS[name], (recorded, TOP), (other, TOP))


@pytest.mark.parametrize("row", [[0.0, 1.0, 4.0], [4.0, 4.0, 4.0]])  # sqrt(0), and a std of 0
def test_a_row_that_is_dropped_after_normalisation(row):
    def f(x, gamma, top):
        h = x.sqrt()
        xhat = (h - h.mean(1, keepdims=True)) / h.std(1, keepdims=True)
        return tg.where(top, gamma * xhat * gamma, 0).tanh().sum()

    x, gamma = np.array([[1.0, 2.0, 5.0], [3.0, 4.0, 9.0]]), np.array([0.5, 1.0, 2.0])
    top = np.array([[True], [False]])
    with np.errstate(all="ignore"):
        assert_right(f, (x, gamma, top), (np.array([x[0], row]), gamma, top))


def test_where_keeps_quiet_about_what_it_drops():
    x = Tensor([1.0, 4.0], True, name="x")
    derivation = derive(tg.where(x > 0, x.sqrt(), 0).sum(), x)
    assert derivation.formula == "np.where(x > 0, 1 / v1, 0) / 2"
    assert compiled(derivation)(np.array([-1.0, 4.0])).tolist() == [0, 0.25]


MASKS = {
    "a threshold that nothing crosses": lambda x, y: tg.where(x > -0.5, x, 0.1 * x).sum(),
    "values that are gone": lambda x, y: tg.where(abs(x - y) <= 3, (x - y) ** 2, x).sum(),
    "a factor": lambda x, y: (x * x * (x >= y)).sum(),
}


@pytest.mark.parametrize("name", MASKS)
def test_a_comparison_is_computed_anew(name):
    assert_right(MASKS[name], (SAFE, SINGULAR), (SINGULAR, SAFE))


def test_a_mask_that_cannot_be_traced_is_an_argument():
    x = Tensor([1.0, 4.0], True, name="x")
    edited = x > 0
    edited &= x < 9  # which changes nothing at these values
    derivation = derive(tg.where((x > 0) & (x < 2), x, 0).sum() + (x * edited).sum(), x)
    assert list(derivation.arguments) == ["mask1", "edited"]
    assert "pass anew: mask1" in " ".join(derivation.source.split())


def test_a_mask_edited_inside_a_function_is_an_argument():
    def clipped(x):
        inside = x > 0
        inside &= x < 9
        return x * inside

    x = Tensor([1.0, 4.0], True)
    assert list(derive(clipped(x).sum(), x).arguments) == ["mask1"]


def test_a_largest_value_is_found_again_to_the_last_bit():
    rng = np.random.default_rng(0)
    x = Tensor(rng.normal(size=(4, 4)), True)
    function = derive(np.linalg.norm(x, 2), x).function
    for other in rng.normal(size=(10, 4, 4)):  # NumPy's own norm rounds another way for most
        u, _, vh = np.linalg.svd(other)
        np.testing.assert_allclose(function(other), np.outer(u[:, 0], vh[0]))


def test_a_mask_does_not_keep_its_graph_alive():
    h = Tensor([1.0, 4.0], True).exp()
    mask, alive = abs(h - 1) > 2, weakref.ref(h)
    key = id(mask)
    del h
    assert alive() is None and key in comparisons._recipes
    del mask
    assert key not in comparisons._recipes


@pytest.mark.parametrize("n", [1, 3, 6])
def test_a_product_needs_only_its_factors(n):
    w = Tensor(np.arange(2.0, 2 + n), True)
    derivation = derive(w.prod(), w)
    assert list(derivation.arguments) == ["w"] * (n > 1) and "np.prod(w)" in str(derivation)
    assert_right(lambda x: x.prod(), [w.numpy()], [np.arange(float(n))])


def test_a_composite_function_goes_by_its_name():
    w, data = Tensor([1.0, 2.0, 4.0], True), np.array([1.0, -1.0])
    derivation = derive(np.outer(data, w).var(axis=0, ddof=1).sum(), w)
    assert "np.outer(data, w)" in str(derivation) and "axis=0, ddof=1)" in str(derivation)
    assert set(derivation.arguments) == {"data", "w"}


def test_two_scalar_conditions_are_two_arguments():
    x = Tensor(2.0, True)
    derivation = derive(tg.where(x > 0, 3 * x, 0) + tg.where(x > 1, 5 * x, 0), x)
    assert compiled(derivation)(True, False) == 3


def test_long_lines_are_wrapped():
    x = Tensor(SAFE, True, name="standardised_features")
    y = Tensor(SINGULAR, name="observed_outcomes_of_applicants")
    loss = ((x @ y - y) ** 2 * x)[[0, 0]].sum() + (x[[1, 1]] * x[[1, 0]] * y * y).sum()
    derivation = derive(loss, x)
    assert max(map(len, f"{derivation}\n{derivation.source}".splitlines())) <= 100
    loss.backward()
    np.testing.assert_allclose(compiled(derivation)(**derivation.arguments), x.grad)


def test_a_zero_made_by_arithmetic_hides_nothing():
    x = Tensor([1.0], True, name="x")
    with np.errstate(all="ignore"):
        result = compiled(derive((x.sqrt() * x.sqrt().sin()).sum(), x))(np.zeros(1))
    assert np.isnan(result).all()  # the slope there is 1, so 0 would be wrong


def test_an_infinity_dropped_inside_a_matrix_product():
    def f(x, mask):
        return tg.where(mask, (1 / x) @ x, 0)[1, 1]

    assert_right(f, (SAFE, ~TOP), (np.array([[0, 0.5], [1, -1]]), TOP))


def test_a_classifier_on_other_data():
    def f(W1, W2, x, labels):
        return nn.cross_entropy((x @ W1).relu() @ W2, labels)

    def draw(labels, dtype):
        shapes = (2, 4), (4, 3), (3, 2)
        return *(rng.normal(size=shape).astype(dtype) for shape in shapes), np.array(labels)

    rng = np.random.default_rng(0)
    for dtype in np.float64, np.float32:
        assert_right(f, draw([0, 1, 2], dtype), draw([2, 2, 0], dtype))


def test_labels_that_were_binary_may_be_soft():
    def f(h, y):
        return nn.binary_cross_entropy(h.sigmoid(), y.detach())

    h = np.array([0.3, -1.0, 2.0])
    y = Tensor([1.0, 0, 1], name="y")
    x = Tensor(h, True, name="h")
    function = compiled(derive(nn.binary_cross_entropy(x.sigmoid(), y), x))
    soft = np.array([0.2, 0.7, 0.5])
    np.testing.assert_allclose(function(h=-h, y=soft), tg.grad(f)(-h, Tensor(soft)))


def test_targets_must_still_add_up_to_one():
    z, y = Tensor(SAFE, True, name="z"), np.eye(2)
    function = compiled(derive(-(y * z.log_softmax()).sum(), z))
    np.testing.assert_allclose(function(SAFE, y), tg.softmax(SAFE) - y)
    with pytest.raises(AssertionError, match="sum to 1"):
        function(SAFE, 2 * y)


def test_an_array_that_changed_between_its_uses_is_two_arguments():
    w, data = Tensor([1.0, 2.0], True, name="w"), np.array([3.0, 4.0])
    first = (w * data).sum()
    data *= 10
    derivation = derive(first + (w * w * data).sum(), w)
    assert compiled(derivation)(**derivation.arguments).tolist() == [63, 164]


def test_your_own_op_is_traced():
    swish = tg.Op(
        "swish",
        lambda x: x * tg.sigmoid(x),
        vjps=[lambda grad, out, x: grad * (out + tg.sigmoid(x) * (1 - out))],
    )
    assert_right(lambda x: (swish(x) ** 2).sum(), [SAFE], [SINGULAR])


def test_an_op_that_needs_real_arrays_stays_a_call():
    cube = tg.Op("cube", lambda x: np.array(x) ** 3, [lambda g, out, x: 3 * g * np.array(x) ** 2])
    x = Tensor([1.0, 2.0], True, name="x")
    derivation = derive(cube(x).sum(), x)
    assert "which `function` supplies: cube, cube_rule" in derivation.source
    assert derivation.function(np.array([3.0, 4.0])).tolist() == [27, 48]


def test_a_random_op_has_no_formula():
    rng = np.random.default_rng(0)
    noise = tg.Op("noise", lambda x: x + rng.random(2), [lambda grad, out, x: grad])
    x = Tensor([1.0, 2.0], True)
    with pytest.raises(GradientError, match="same result each time"):
        derive((noise(x) ** 2).sum(), x)


COMPOSITES = {
    "sort": lambda x, y: np.sort(x, axis=1),
    "median": lambda x, y: np.median(x, axis=0),
    "average": lambda x, y: np.average(x, weights=abs(y) + 1),
    "pad": lambda x, y: np.pad(x, 1, mode="wrap"),
    "kron": lambda x, y: np.kron(x, y),
    "cumprod": lambda x, y: np.cumprod(x, 1),
    "column_stack": lambda x, y: np.column_stack([x, y]),
    "expit": lambda x, y: scipy.special.expit(x) * scipy.special.erf(y),
}


@pytest.mark.parametrize("name", COMPOSITES)
def test_numpy_functions_go_by_their_names_and_work_on_other_inputs(name):
    def f(x, y):
        return (COMPOSITES[name](x, y) ** 3).sum()

    x, y = Tensor(SAFE, True), SINGULAR.copy()
    derivation = derive(f(x, Tensor(y)), x)
    assert f".{name}(" in str(derivation)
    assert_right(f, (SAFE, SINGULAR), (SINGULAR, SAFE))


def test_a_decomposition_is_imported_and_computed_once():
    x = Tensor(SAFE, True)
    derivation, namespace = derive(np.linalg.svdvals(x).sum(), x), {}
    exec(derivation.source, namespace)
    u, _, vh = np.linalg.svd(SINGULAR)
    np.testing.assert_allclose(namespace["grad_x"](SINGULAR), u @ vh)
    assert derivation.source.count("svd(x)") == 1 and "where" not in derivation.formula


@pytest.mark.parametrize(
    "op", [np.expm1, tg.Op("own", np.expm1, [lambda g, out, x: g * (out + 1)])]
)
def test_an_op_that_is_not_stated_to_be_tame_is_masked(op):
    assert_right(lambda w: op(w)[:1].sum(), [np.array([1.0, 2.0])], [np.array([1.0, 1000.0])])


def test_a_trace_drops_what_is_off_its_diagonal():
    assert_right(lambda x: np.trace(x.sqrt()), [SAFE], [np.eye(2)])


def test_rounding_that_crosses_a_kink_is_no_disagreement():
    def forward(x):  # on symbols, as in the source, this rounds another way
        return x * (1 + 1e-15) if type(x) is np.ndarray else x * 1.0

    same = tg.Op("same", forward, [lambda grad, out, x: grad])
    x = Tensor([1.0, 2.0], True)
    assert "Not simplified" not in str(derive((same(x) - 1).relu().sum(), x))
