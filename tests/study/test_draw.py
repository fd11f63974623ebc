import itertools
import re
import shutil
import subprocess
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from hypothesis import given
from matplotlib import font_manager
from matplotlib.image import imread

from tinygrad_edu import GradientError, Tensor
from tinygrad_edu.check.properties import programs
from tinygrad_edu.study import draw, explain
from tinygrad_edu.study.layout import lay_out

ODD_NAMES = ["<script>alert(1)</script>", '"it\'s" \\N &lt;', "$\\frac{$", "가중치"]


def texts(svg):
    return [x.text for x in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


def named(*names):
    return sum(Tensor(1.0, requires_grad=True, name=name) for name in names)


def crossings(routes):
    """Routes change height only between columns, so two cross if they swap places there."""
    pieces = {piece for route in routes for piece in itertools.pairwise(route)}

    def height(piece, x):
        return np.interp(x, *zip(*piece, strict=True))

    found = 0
    for a, b in itertools.combinations(pieces, 2):
        left, right = max(a[0][0], b[0][0]), min(a[1][0], b[1][0])
        gaps = [height(a, x) - height(b, x) for x in (left, right)]
        found += left < right and gaps[0] * gaps[1] < 0
    return found


def test_a_box_has_name_op_shape_value_and_gradient():
    w = Tensor([1.0, 2.0], requires_grad=True, name="w")
    h = w * 3
    h.name = "h"
    shown = texts(draw(h.square().sum()).svg)
    assert shown[:4] == ["w", "leaf · (2,)", "= [1, 2]", "∇ [18, 36]"]
    assert shown[4:8] == ["h = w * 3", "multiply · (2,)", "= [3, 6]", "∇ [6, 12]"]
    assert w.grad is None
    assert "∇" not in draw(h).svg  # not a scalar


@pytest.mark.parametrize("cross_entropy", [True, False])
def test_the_tutorials_graphs_have_no_crossings(cross_entropy):
    x, t = Tensor(np.ones((35, 2))), Tensor(np.ones(35))
    p = (x @ Tensor([0.0, 0.0], True) + Tensor(0.0, True)).sigmoid()
    rows = -(t * p.log() + (1 - t) * (1 - p).log()) if cross_entropy else (t - p) ** 2 / 2
    assert crossings([edge.curve[::3] for edge in draw(rows.sum())._scene.edges]) == 0


def test_the_layout_removes_a_crossing_but_not_an_unavoidable_one():
    def count(inputs):
        return crossings(lay_out([(50, 30)] * len(inputs), inputs).routes.values())

    assert count([[], [], [], [0, 1], [0, 2], [3, 4]]) == 0
    assert count([[], [], [0, 1], [0, 1], [2, 3]]) == 1


@given(programs())
def test_nothing_overlaps_and_edges_run_left_to_right(program):
    scene = draw(program.function(*program.inputs))._scene
    frames = [box.frame for box in scene.boxes]

    def overlap(frame, left, top, width, height):
        across = frame.left < left + width and left < frame.left + frame.width
        return across and frame.top < top + height and top < frame.top + frame.height

    assert not any(overlap(a, *b) for a, b in itertools.combinations(frames, 2))
    assert all(f.top >= 0 and f.top + f.height <= scene.height for f in frames)
    for edge in scene.edges:
        for (x0, y0), (x1, y1) in itertools.pairwise(edge.curve[::3]):
            assert x0 < x1
            assert not any(overlap(f, x0, min(y0, y1), x1 - x0, abs(y1 - y0)) for f in frames)


def test_a_shortened_name_never_loses_its_operator():
    a, b = (Tensor(np.ones(20), True, name=letter * 70) for letter in "ab")
    (title,) = [text for text in texts(draw(a / b).svg) if "/" in text]
    assert re.fullmatch("v1 = a+…a+ / b+…b+", title)
    assert len(title) < 60


def test_names_stay_text_in_svg(tmp_path):
    draw(named(*ODD_NAMES, "a\0\ud800"), tmp_path / "graph.svg")
    assert {*ODD_NAMES, "a\\x00\\ud800"} <= set(texts((tmp_path / "graph.svg").read_bytes()))


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz's dot is not on PATH")
def test_names_stay_text_in_dot(tmp_path):
    draw(named(*ODD_NAMES), tmp_path / "graph.dot")
    done = subprocess.run(["dot", "-Tsvg", tmp_path / "graph.dot"], capture_output=True, check=True)
    assert set(ODD_NAMES) <= set(texts(done.stdout))


def test_names_stay_text_in_png_whatever_the_users_settings(tmp_path):
    with matplotlib.rc_context({"text.usetex": True, "savefig.bbox": "tight"}):
        picture = draw(named(*ODD_NAMES[:3]), tmp_path / "graph.PNG")
    pixels = imread(tmp_path / "graph.PNG")
    assert pixels.shape[1] == pytest.approx(
        2 * int(ElementTree.XML(picture.svg).get("width")), abs=2
    )
    assert pixels[..., :3].min() < 0.2


def test_korean_in_png_uses_an_installed_font(tmp_path):
    if not any("CJK" in font.name for font in font_manager.fontManager.ttflist):
        pytest.skip("no CJK font is installed")
    draw(named("가"), tmp_path / "a.png")  # a missing glyph would warn
    draw(named("힣"), tmp_path / "b.png")
    assert not np.array_equal(imread(tmp_path / "a.png"), imread(tmp_path / "b.png"))


def test_korean_in_png_is_escaped_where_no_font_has_it(tmp_path, monkeypatch):
    own = [f for f in font_manager.fontManager.ttflist if matplotlib.get_data_path() in f.fname]
    monkeypatch.setattr(font_manager.fontManager, "ttflist", own)
    with pytest.warns(UserWarning, match="has '가'.*Save as SVG"):
        draw(Tensor(1.0, True, name="가") * np.nan, tmp_path / "graph.png")
    assert imread(tmp_path / "graph.png").size


def test_refusals_leave_files_alone(tmp_path):
    kept = tmp_path / "notes.txt"
    kept.write_text("mine")
    with pytest.raises(ValueError, match=r"\.svg, \.png or \.dot"):
        draw(named("w"), kept)
    with pytest.raises(ValueError, match=r"\.html"):
        explain(named("w")).save(kept)
    with pytest.raises(GradientError, match="no graph"):
        draw(Tensor(1.0) * 2)
    y = Tensor(1.0, True)
    for n in range(5_001):
        y = y + 1
        if n == 900:
            with pytest.raises(ValueError, match="save it as SVG"):
                draw(y, tmp_path / "graph.png", fold=False)
    with pytest.raises(ValueError, match="a page holds 5,000"):
        explain(y).save(tmp_path / "page.html")
    with pytest.raises(ValueError, match="5,002 boxes"):
        draw(y, tmp_path / "graph.svg", fold=False)
    with pytest.raises(ValueError, match="is called 'attn'; it has none"):
        draw(named("w"), tmp_path / "graph.svg", inside="attn")
    assert list(tmp_path.iterdir()) == [kept]
    assert kept.read_text() == "mine"
