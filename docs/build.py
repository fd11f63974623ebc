"""Regenerate docs/ops.md and every picture in docs/img/.

Run it from the project's root: python -m docs.build
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from docs import op_table, pages
from docs.pages import PAGES, ROOT

IMAGES = ROOT / "docs" / "img"

# The pictures that a script makes. Each of the others is saved by the page that shows it.
SCRIPTS = {
    "check_steps.png": ["benchmarks/checkers.py", "--picture"],
    "spirals.png": ["examples/spirals.py"],
    "study_graph.png": ["examples/study_tools.py"],
}


def own_pictures(page):
    """The pictures that a page shows, and that its own code saves."""
    code = "".join(block.code for block in pages.blocks(page))
    shown = [(page.parent / target).resolve() for _, target in pages.links(page)]
    return [path.name for path in shown if path.parent == IMAGES and f'"{path.name}"' in code]


def make_pictures(folder):
    """Run all that draws, in `folder`, and yield the name of each picture once it is made."""
    env = os.environ | {"PYTHONPATH": str(ROOT)}  # this checkout, and not an installed copy
    for name, (script, *arguments) in SCRIPTS.items():
        command = [sys.executable, ROOT / script, *arguments]
        subprocess.run(command, cwd=folder, env=env, check=True, stdout=subprocess.DEVNULL)
        yield name
    for page in PAGES:
        if names := own_pictures(page):
            pages.run(page, folder)
            yield from names


def main():
    op_table.PAGE.write_text(op_table.markdown(), encoding="utf-8")
    print(op_table.PAGE.relative_to(ROOT))
    with tempfile.TemporaryDirectory() as folder:
        for name in make_pictures(folder):
            if Path(folder, name).exists():  # a benchmark writes straight into docs/img/
                shutil.copyfile(Path(folder, name), IMAGES / name)
            print((IMAGES / name).relative_to(ROOT))


if __name__ == "__main__":
    main()
