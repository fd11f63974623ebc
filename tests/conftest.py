import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_dir():
    """The folder that holds student_data.csv and bank.csv, which the project may not ship."""
    folder = os.environ.get("TINYGRAD_EDU_TEST_DATA")
    if not folder:
        pytest.skip("set TINYGRAD_EDU_TEST_DATA to the folder with student_data.csv and bank.csv")
    return Path(folder)


@pytest.fixture(scope="session", autouse=True)
def compiled_code_goes_to_a_temporary_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TINYGRAD_EDU_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
