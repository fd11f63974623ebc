"""One contender in a process of its own: python one.py CONTENDER WORKLOAD STEPS."""

import re
import sys
from pathlib import Path

from contenders import CONTENDERS
from workloads import BOOK, MAIN

name, workload, steps = sys.argv[1:]
work = next(work for work in (BOOK, *MAIN) if work.name == workload)
loss = CONTENDERS[name](work)(int(steps))
# Not getrusage, whose peak starts at that of the parent process.
peak = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
print(loss, int(peak[1]) * 1024)
