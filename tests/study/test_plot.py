import matplotlib
import numpy as np
import pytest

from tinygrad_edu import Tensor, nn
from tinygrad_edu.study import explain


def test_by_layer(tmp_path):
    model = nn.Sequential(nn.Linear(2, 4, rng=0), nn.ReLU(), nn.Linear(4, 2, rng=0), nn.Tanh())
    model[0].bias.data[:] = [-9, 9, 9, 9]
    model[2].bias.data[0] = 99
    model[2].weight.data[:] = 0.01
    x = np.random.default_rng(0).normal(size=(10, 2))
    figure = explain(model(x).sum()).plot(tmp_path / "plot.svg")
    values, gradients, shares = figure.axes
    assert [x.get_text() for x in shares.get_xticklabels()] == [
        "0.out",
        "1.out (relu)",
        "2.out",
        "3.out (tanh)",
    ]
    assert values.lines[0].get_ydata()[0] == pytest.approx(np.mean(model[0](x).data ** 2) ** 0.5)
    assert gradients.lines[0].get_ydata()[-1] == 1
    assert [bar.get_height() for bar in shares.patches] == [0.25, 0.5]
    assert (tmp_path / "plot.svg").stat().st_size


def test_a_loop_is_over_time_only_if_it_shares_its_weights():
    def plot(weights):
        h = np.ones(2)
        for w in weights:
            h = h @ w
        return explain(h.sum()).plot()

    by_time = plot([Tensor(2 * np.eye(2), True)] * 20).axes[3]
    assert by_time.lines[0].get_ydata().tolist() == [2.0**n for n in reversed(range(20))]
    by_layer = plot([Tensor(2 * np.eye(2), True) for _ in range(20)]).axes
    assert (len(by_layer), len(by_layer[1].lines[0].get_ydata())) == (3, 20)


def test_odd_names_and_numbers_that_a_log_scale_lacks():
    h = Tensor([0.0, 0.0], True) * 1
    h.name = "$\\frac{$"
    with matplotlib.rc_context({"text.usetex": True}):
        figure = explain(h.log().sum()).plot()
    assert figure.get_suptitle() == "loss is not finite"
    assert {text.get_text() for text in figure.axes[0].texts} == {"0", "×"}
    assert figure._repr_png_().startswith(b"\x89PNG")
