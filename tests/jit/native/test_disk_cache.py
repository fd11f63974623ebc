import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tinygrad_edu.jit.native import disk_cache, kernel

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")


def fetch(description, code):
    return disk_cache.cached(description, lambda: code)


def test_code_is_kept_under_its_description(cache_folder):
    assert [fetch("a", b"1"), fetch("a", b"2"), fetch("b", b"3")] == [b"1", b"1", b"3"]
    assert len(list(cache_folder.iterdir())) == 2


def test_another_processor_or_compiler_does_not_share_it(monkeypatch):
    fetch("a", b"1")
    monkeypatch.setattr(disk_cache, "_toolchain", lambda: "another")
    assert fetch("a", b"2") == b"2"


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:-1] + b"?"])
def test_a_damaged_file_is_replaced(cache_folder, damage):
    fetch("a", b"first")
    (path,) = cache_folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert [fetch("a", b"second"), fetch("a", b"third")] == [b"second", b"second"]


def test_writers_at_the_same_time_leave_whole_files(monkeypatch):
    monkeypatch.setattr(disk_cache, "MAX_FILES", 2)  # so that they also remove each other's
    names = list("abc" * 40)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda name: fetch(name, name.encode() * 50_000), names))
    assert found == [name.encode() * 50_000 for name in names]


def test_a_folder_that_cannot_be_made_is_done_without(cache_folder):
    cache_folder.write_text("a file is in the way")
    assert [fetch("a", b"1"), fetch("a", b"2")] == [b"1", b"2"]


@posix
def test_a_folder_that_others_can_write_to_is_not_used(cache_folder):
    fetch("a", b"1")
    assert cache_folder.stat().st_mode & 0o077 == 0
    cache_folder.chmod(0o777)
    assert [fetch("a", b"2"), fetch("b", b"3")] == [b"2", b"3"]
    assert len(list(cache_folder.iterdir())) == 1


def test_only_its_own_oldest_files_are_removed(cache_folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "MAX_FILES", 2)
    fetch("a", b"1")
    (cache_folder / "notes.loops").write_text("mine")
    for path in cache_folder.iterdir():
        os.utime(path, (0, 0))
    assert [fetch(name, b"2") for name in "bcba"] == [b"2"] * 4
    assert (cache_folder / "notes.loops").read_text() == "mine"


def test_a_second_process_runs_the_code_without_compiling_it():
    script = """
import numpy as np
from tinygrad_edu.jit import jit

def f(x):
    return np.sin(np.exp(x)).sum()

total = jit(f, backend="numba")(np.arange(3.0))
"""
    kernel._compiled.cache_clear()
    first = {}
    exec(script, first)
    no_compiler = "from tinygrad_edu.jit.native import kernel; kernel.translate = None"
    command = [sys.executable, "-W", "error", "-c", f"{no_compiler}{script}print(total)"]
    second = subprocess.run(command, capture_output=True, text=True)
    assert second.stdout.split() == [str(first["total"])], second.stderr
    assert first["total"] == pytest.approx(np.sin(np.exp([0, 1, 2])).sum())
