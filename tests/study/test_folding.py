"""A real model is named by place, and drawn on one screen."""

import copy
from xml.etree import ElementTree

import numpy as np

import tinygrad_edu as tg
from tinygrad_edu import Tensor, nn
from tinygrad_edu.study import draw, explain


def boxes(picture):
    """Each box's name, and its count of passes. The picture must fit 1280 by 720."""
    svg = ElementTree.XML(picture.svg)
    assert int(svg.get("width")) <= 1280
    assert int(svg.get("height")) <= 720
    lines = [{x.get("class"): x.text for x in g} for g in svg if "box" in g.get("class", "")]
    return [(box["title"].split(" = ")[0], box.get("count", "")) for box in lines]


def names(loss):
    return [step.name for step in reversed(explain(loss))]


def test_an_rnn_is_drawn_once_with_its_weights(rnn_loss):
    assert {("W", ""), ("U", ""), ("V", ""), ("h", "×30"), ("h", "")} < {*boxes(draw(rnn_loss))}
    assert draw(rnn_loss, fold=False).svg.count("tanh(") == 30
    step = next(step for step in explain(rnn_loss) if step.name == "v2#7")
    assert step.definition == "h#6 @ U"


def test_a_gpt_is_drawn_with_one_block_opened(gpt_loss):
    picture = draw(gpt_loss)
    assert {("blocks.*", "↻ ×4"), ("attn", "")} < {*boxes(picture)}
    assert "Inside blocks.* (Block)" in picture.svg
    assert {"q", "k", "v", "scores"} < {x for x, _ in boxes(draw(gpt_loss, inside="blocks.1.attn"))}
    assert {"blocks.0.attn", "blocks.2.attn.scores", "blocks.3", "head"} < {*names(gpt_loss)}
    assert explain(gpt_loss).why().reasons == []


def test_passes_are_counted_through_functions_and_nested_loops():
    def step(h):
        return tg.tanh(h * 0.9 + 0.1)

    h = Tensor(1.0, True)
    for _ in range(20):  # enough for Python to specialise the instructions
        for _ in range(3):
            h = step(h)
        total = sum([h, h[...]])
        h = total / 2
    assert [x for x in names(h) if x.startswith("step")] == [f"step#{n}" for n in range(60)]
    assert {("step", "×60"), ("h", "×20")} < {*boxes(draw(h))}
    assert explain(h).why("h").gradient == 1  # the variable still finds h#19


def test_passes_that_differ():
    h = Tensor(1.0, True)
    for t in range(40):
        if t:
            h = h * 0.5
        h = h.sin() if t % 2 else h.cos()
    assert len(set(names(h))) == 79
    assert len(boxes(draw(h))) < 12


def test_a_deep_sequential_folds_and_a_short_one_does_not():
    def loss(depth):
        layers = [x for _ in range(depth) for x in (nn.Linear(20, 20, rng=0), nn.Tanh())]
        return nn.Sequential(*layers, nn.Linear(20, 1, rng=0))(np.ones((5, 20))).square().mean()

    assert "×12" in {count for _, count in boxes(draw(loss(12)))}
    assert {count for _, count in boxes(draw(loss(2)))} == {""}


def test_a_long_chain_with_no_repeat_is_wrapped():
    layers = [nn.Linear(20, 20, rng=0), nn.Tanh(), nn.ReLU(), nn.Sigmoid()]
    model = nn.Sequential(*(copy.deepcopy(layers[int(n)]) for n in "0102030121301023"))
    shown = [name for name, _ in boxes(draw(model(np.ones((5, 20))).sum()))]
    assert {f"{n}.out" for n in range(16)} < set(shown)
    assert len(shown) > len(set(shown))  # the box at which a row ends starts the next


def test_a_closed_group_is_red_if_the_fault_is_in_it():
    h = Tensor(np.ones(3), True)
    for t in range(30):
        h = h * (np.inf if t == 11 else 1) + h.std()
    assert draw(h.sum()).svg.count("box culprit") == 1


def test_a_formula_never_names_the_wrong_box():
    model = nn.Sequential(nn.Linear(2, 2, rng=0))
    svg = draw(model(Tensor([1.0, 2.0], True) * 2).sum()).svg
    assert "0.v1 = v1 @ weight" in svg
    assert "0.out = 0.v1 + bias" in svg


def test_rows_that_are_unpacked_have_their_own_names():
    def loss(x):
        q, _, v = x
        return q * v

    assert names(loss(Tensor([1.0, 2.0, 3.0], True))) == ["q", "v", "loss"]


def test_names_that_the_user_gave_stay():
    def double(x):
        return x * 2

    w = Tensor(1.0, True)
    a = double(w)
    b = double(a)
    assert [step.name for step in explain(b)] == ["b", "a"]
    for t in range(3):
        b = b + 1
        b.name = f"state{t}"
    assert names(b)[2:] == ["state0", "state1", "state2"]


def test_a_weight_never_shares_a_box_with_an_activation():
    layers = [x for _ in range(4) for x in (nn.Conv2d(1, 1, 3, padding=1, rng=0), nn.Sigmoid())]
    assert "0.weight" in draw(nn.Sequential(*layers)(np.ones((1, 1, 4, 4))).sum()).svg
