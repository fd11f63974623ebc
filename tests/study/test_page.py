import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tinygrad_edu
from tinygrad_edu import Tensor, nn
from tinygrad_edu.study import explain

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
SCREEN, PHONE = {"width": 1280, "height": 720}, {"width": 390, "height": 844}


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("there is no Chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=FLAGS)


@pytest.fixture
def visit(browser, tmp_path):
    """Open the page from a file. It must raise no error or dialog, and fetch nothing else."""
    page, trouble, address = browser.new_page(), [], (tmp_path / "page.html").as_uri()
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda dialog: (trouble.append(dialog), dialog.dismiss()))
    page.on("request", lambda request: request.url == address or trouble.append(request))

    def visit(steps=None, viewport=SCREEN):
        if steps:
            steps.save(tmp_path / "page.html")
        page.set_viewport_size(viewport)
        page.goto(address)
        return page

    yield visit
    page.close()
    assert not trouble


def square_plus(name="w"):
    w = Tensor(3.0, requires_grad=True, name=name)
    return w * w + w


def state(page):
    lit = page.locator(".current .title").all_text_contents()
    return page.inner_text("output"), lit, page.locator(".box .grad").first.text_content()


def box(page, title):
    return page.locator(".box", has=page.locator(f".title:text-is('{title}')")).last


def test_keys_and_buttons_step_forward_and_then_backward(visit):
    page = visit(explain(square_plus()))
    assert "This page replays" in page.inner_text("main")
    assert page.is_hidden("#alert")
    seen = []
    for key in ["ArrowLeft"] + ["ArrowRight"] * 6:
        page.keyboard.press(key)
        seen.append(state(page))
    assert seen == [
        ("Start", [], ""),
        ("Forward 1 of 2", ["v1 = w * w"], ""),
        ("Forward 2 of 2", ["loss = v1 + w"], ""),
        ("Backward 1 of 2", ["loss = v1 + w"], "∇ 1"),
        ("Backward 2 of 2", ["v1 = w * w"], "∇ 7"),
        ("Done", [], "∇ 7"),
        ("Done", [], "∇ 7"),
    ]
    page.click("#previous")
    assert "w.grad += v1.grad * w" in page.inner_text("main")
    assert page.inner_text(".terms").split("\n")[0] == "w.grad = 7"
    assert page.locator(".terms button").all_text_contents() == ["1from loss", *["3from v1"] * 2]
    assert page.inner_text("aside .lit").strip() == "return w * w + w"
    assert page.inner_text("mark") == "w * w"
    page.click("#turn")
    assert state(page) == seen[3]
    page.keyboard.press("Home")
    assert page.locator(".box .value").all_text_contents() == ["= 3", "", ""]
    page.click("#next")
    assert state(page) == seen[1]
    page.select_option("select", "4")
    assert state(page) == seen[4]


FRAMES_OUT_OF_VIEW = """() => [...Array(END + 1).keys()].filter((frame) => {
    if (frame % 7) return false;
    show(frame);
    const view = figure.getBoundingClientRect();
    const boxes = figure.querySelectorAll(innerWidth > 500 ? ".current, .feeding" : ".current");
    return (frame > 0 && frame < END && !boxes.length)
        || document.documentElement.scrollWidth > innerWidth
        || (innerWidth > 500 && figure.scrollWidth > figure.clientWidth)
        || [...boxes].map((box) => box.getBoundingClientRect()).some((box) =>
            box.left < view.left || box.right > view.right
            || box.top < view.top || box.bottom > view.bottom);
}).slice(0, 5)"""


@pytest.mark.parametrize(("model", "viewport"), [("gpt_loss", SCREEN), ("rnn_loss", PHONE)])
def test_the_current_box_is_always_in_view(visit, model, viewport, request):
    page = visit(explain(request.getfixturevalue(model)), viewport)
    assert page.evaluate(FRAMES_OUT_OF_VIEW) == []
    for control in page.locator("header button, #zoom button, select").filter(visible=True).all():
        assert min(control.bounding_box()[side] for side in ("width", "height")) >= 44


def test_a_group_opens_and_a_weight_leads_to_its_gradient(visit, gpt_loss, rnn_loss):
    page = visit(explain(gpt_loss))
    box(page, "blocks.0").click()
    page.click(".box:has-text('Attention')")
    assert page.inner_text("#trail").split("\n") == ["whole graph", "blocks.0", "blocks.0.attn"]
    page.click("#trail >> text=whole graph")
    assert page.text_content(".current .title") == "blocks.0"

    page = visit(explain(rnn_loss))
    width = page.locator("svg").bounding_box()["width"]
    page.click("#in")
    assert page.locator("svg").bounding_box()["width"] == pytest.approx(1.25 * width, abs=1)
    box(page, "W").click()
    assert "W has 30 uses" in page.inner_text("main")
    page.click(".terms >> text=from v1#7")
    assert page.text_content(".current .title").startswith("v1#7")
    assert "0% zeros" in page.inner_text(".outcome")


def infinite_loss():
    layers = [x for _ in range(3) for x in (nn.Linear(4, 4, rng=0), nn.ReLU())]
    return nn.Sequential(*layers)(np.ones((5, 4))).log().sum()


def changed_leaf():
    w = Tensor(2.0, True)
    a = w * w
    w.data = 5.0
    return a * w


@pytest.mark.parametrize(
    ("loss", "headline", "phase", "cause"),
    [
        (infinite_loss, "loss is not finite", "Forward", "log at"),
        (changed_leaf, "changed between its uses", "Forward", "backward() would raise"),
        (lambda: Tensor([0.0, 4.0], True).sqrt().sum(), "is infinite", "Backward", "sent back inf"),
    ],
)
def test_every_screen_leads_to_the_fault(visit, loss, headline, phase, cause):
    page = visit(explain(loss()))
    for key in ("Home", "ArrowRight", "End"):
        page.keyboard.press(key)
        assert headline in page.inner_text("#alert")
    page.click("#fault")
    assert page.inner_text("output").startswith(phase)
    assert cause in page.inner_text("main .problem")
    assert page.locator(".culprit.current, .culprit.feeding").count() == 1


def test_only_the_lines_that_made_the_graph_are_on_the_page():
    password = "hunter" + str(2)  # on a line of its own
    html = explain(Tensor(1.0, True) * len(password))._repr_html_()
    assert "len(password)" in html
    assert "hunter" not in html


def test_a_loop_over_a_tensor_brings_neither_its_body_nor_a_default_argument():
    def total(rows, key="hunter1"):
        result = 0
        for row in rows:
            key = "hunter2"
            result = result + row * len(key)
        return result

    html = explain(total(Tensor([1.0, 2.0], True)))._repr_html_()
    assert "for row in rows" in html
    assert "hunter" not in html


def test_the_displays_in_a_jupyter_kernel(visit, tmp_path, monkeypatch):
    nbformat, _ = map(pytest.importorskip, ["nbformat", "nbclient"])
    for variable in ("JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(variable, str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(Path(tinygrad_edu.__file__).parents[1]))
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    cells = [
        "from tinygrad_edu import Tensor\nfrom tinygrad_edu.study import derive, draw, explain\n"
        "w = Tensor([1.0, 2.0], True)\nh = w.tanh()\nloss = (h * w).sum()",
        *("explain(loss)", "draw(loss)", "explain(loss).plot()", "derive(loss, w)"),
        "explain(loss).why(w)",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbformat.write(notebook, tmp_path / "in.ipynb")
    # In a process of its own, since the client leaves an event loop and its sockets open.
    run = "import nbformat as f, nbclient; f.write(nbclient.execute(f.read('in.ipynb', 4)), 'out')"
    subprocess.run([sys.executable, "-c", run], check=True, cwd=tmp_path)
    shown = [cell.outputs[-1].data for cell in nbformat.read(tmp_path / "out", 4).cells[1:]]
    kinds = ["text/html", "image/svg+xml", "image/png", "text/latex", "text/plain"]
    assert all(kind in data for kind, data in zip(kinds, shown, strict=True))
    assert all(data["text/plain"].isascii() for data in shown)

    (tmp_path / "page.html").write_text("<meta charset=utf-8>" + shown[0]["text/html"], "utf-8")
    (frame,) = visit().main_frame.child_frames
    frame.click("#next")
    assert frame.inner_text("aside .lit") == "h = w.tanh()"


def test_two_in_a_notebook_do_not_interfere_and_names_stay_text(visit, tmp_path):
    name = '</script><script>alert("가\'$name")'
    cells = [explain(square_plus(name))._repr_html_() for _ in range(2)]
    (tmp_path / "page.html").write_text("<meta charset=utf-8>" + "".join(cells), "utf-8")
    page = visit()
    first, second = page.main_frame.child_frames
    first.click("#next")
    page.keyboard.press("ArrowRight")
    assert (state(first)[0], state(second)[0]) == ("Forward 2 of 2", "Start")
    assert first.locator(".title").first.text_content() == name
    assert name in first.inner_text("main")
