import numpy as np
import pytest

from tinygrad_edu.models.cli import main


@pytest.fixture
def write(tmp_path):
    """Save text, or columns given by name, as a file. Give its path."""

    def write(text=None, name="table.csv", encoding="utf-8", **columns):
        if text is None:
            rows = [columns, *zip(*columns.values(), strict=True)]
            text = "".join(",".join(map(str, row)) + "\n" for row in rows)
        path = tmp_path / name
        path.write_bytes(text.encode(encoding))
        return path

    return write


@pytest.fixture
def shoppers():
    """Columns of a table in which the old, and those from Seoul, tend to buy."""
    rng = np.random.default_rng(0)
    age = rng.normal(40, 10, 60).round(1)
    city = rng.choice(["Lima", "Oslo", "서울"], 60)
    bought = (age - 40) / 3 + 2 * (city == "서울") + rng.logistic(size=60) > 0
    return {"age": age, "city": city, "bought": np.where(bought, "yes", "no")}


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Run `tinygrad-edu` in a temporary folder. Give its status, output and error output."""
    monkeypatch.chdir(tmp_path)

    def command(*arguments):
        return main(list(map(str, arguments))), *capsys.readouterr()

    return command
