import contextlib
import runpy
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("spirals")


@pytest.fixture(scope="module")
def script(folder):
    with contextlib.chdir(folder):
        return runpy.run_path(str(Path(__file__).parents[2] / "examples" / "spirals.py"))


def test_it_classifies_new_points(script):
    points, labels = script["spirals"](2_000)
    assert np.mean(script["predict"](points) == labels) > 0.97


def test_the_picture_shows_each_point_on_its_own_class(script, folder):
    """Read from the saved pixels, so that a transposed or miscoloured region would show."""
    image = imread(folder / "spirals.png")[..., :3]
    axes, (points, labels) = script["axes"], script["spirals"](500)
    columns, rows = axes.transData.transform(points).astype(int).T
    # The classes are blue, orange and green, whether a pixel is on a region or on a marker.
    strongest = image[len(image) - 1 - rows, columns].argmax(axis=1)
    assert np.mean(strongest == np.array([2, 0, 1])[labels]) > 0.95
