import re
import runpy
from pathlib import Path


def test_the_example_reaches_one_loss_both_ways(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "compiled_step.py"))
    plain, compiled = re.findall(r"loss (\S+)", capsys.readouterr().out)
    assert plain == compiled and float(plain) < 0.5
