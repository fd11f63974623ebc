import shutil

import pytest

from tinygrad_edu import Tensor
from tinygrad_edu.study import draw, explain


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("there is no Chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser, tmp_path):
    """Open page.html. It must raise no error or dialog, and fetch nothing else."""
    page, trouble, address = browser.new_page(), [], (tmp_path / "page.html").as_uri()
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda dialog: (trouble.append(dialog), dialog.dismiss()))
    page.on("request", lambda request: request.url == address or trouble.append(request))

    def visit():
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


def test_keys_and_buttons_step_forward_and_then_backward(visit, tmp_path):
    explain(square_plus()).save(tmp_path / "page.html")
    assert draw(square_plus()).svg in (tmp_path / "page.html").read_text("utf-8")
    page = visit()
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
    assert "w.grad += v1.grad * w" in page.inner_text("section:visible")
    page.click("#turn")
    assert state(page) == seen[3]
    page.keyboard.press("Home")
    assert page.locator(".box .value:visible").count() == 1
    page.click("#next")
    assert state(page) == seen[1]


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
    assert name in first.inner_text("section:visible")
