"""Keep compiled code on disk, so that a second run need not compile it.

The cache is only ever a short cut: whatever is wrong with it, the code is compiled afresh.
"""

import contextlib
import functools
import hashlib
import os
import stat
import tempfile
from collections.abc import Callable
from pathlib import Path

import llvmlite

from .loader import DATA_OFFSET, ITEMS_OFFSET, processor

MAX_FILES = 1000
SUFFIX = ".loops"


def folder() -> Path:
    if chosen := os.environ.get("TINYGRAD_EDU_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tinygrad_edu")


def cached(description: str, build: Callable[[], bytes]) -> bytes:
    """What `build` makes, or made in an earlier run with this description."""
    key = hashlib.sha256((_toolchain() + description).encode()).hexdigest()
    with contextlib.suppress(OSError, RuntimeError):  # RuntimeError: there is no home folder
        path = folder() / (key + SUFFIX)
        if _is_private(path.parent) and _is_private(path):
            content = path.read_bytes()
            if content == _sealed(key, content[32:]):
                return content[32:]
    code = build()
    with contextlib.suppress(OSError, RuntimeError):
        _save(folder() / (key + SUFFIX), _sealed(key, code))
    return code


@functools.cache
def _toolchain() -> str:
    """All else that the code depends on: the compilers, this package among them, and the CPU."""
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    digest = hashlib.sha256(b"".join(sources)).hexdigest()
    return repr((llvmlite.__version__, digest, processor(), ITEMS_OFFSET, DATA_OFFSET))


def _sealed(key: str, code: bytes) -> bytes:
    """With a checksum in front, which a damaged or misnamed file does not match."""
    return hashlib.sha256(key.encode() + code).digest() + code


def _is_private(path: Path) -> bool:
    """The code will be run, so nobody else may have been able to write it."""
    if os.name != "posix":
        return True
    status = path.stat()
    return status.st_uid == os.getuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _save(path: Path, content: bytes) -> None:
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    if not _is_private(path.parent):
        return
    # Renaming is atomic, so another process sees the whole file or none.
    handle, draft = tempfile.mkstemp(SUFFIX, path.stem, path.parent)
    with open(handle, "wb") as file:
        file.write(content)
    os.replace(draft, path)
    ours = path.parent.glob(f"{'[0-9a-f]' * 64}*{SUFFIX}")
    for oldest in sorted(ours, key=os.path.getmtime)[:-MAX_FILES]:
        oldest.unlink()
