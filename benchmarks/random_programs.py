"""Run gradcheck on random programs, whose gradients are right, and count the false alarms.

python benchmarks/random_programs.py --programs 20000
"""

import argparse
from collections import Counter

from hypothesis import HealthCheck, Phase, given, seed, settings

from tinygrad_edu.check import gradcheck
from tinygrad_edu.check.properties import programs


def distinct_programs(count, first_seed):
    """Hypothesis repeats itself, and slows down in a long run, so ask it for many short ones."""
    found = {}
    while len(found) < count:

        @seed(first_seed)
        @settings(
            max_examples=250,
            database=None,
            deadline=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(programs())
        def collect(program):
            found[repr(program)] = program

        collect()
        first_seed += 1
    return list(found.values())[:count]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--programs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--order", type=int, default=1)
    options = parser.parse_args()

    verdicts = Counter()
    for program in distinct_programs(options.programs, options.seed):
        f, inputs = program.function, program.inputs
        report = gradcheck(f, *inputs, order=options.order, raise_on_failure=False)
        verdicts[report.verdict] += 1
        if not report:
            print(program, report, sep="\n", end="\n\n")
    print(dict(verdicts))
    return int(verdicts["right"] < options.programs)


if __name__ == "__main__":
    raise SystemExit(main())
