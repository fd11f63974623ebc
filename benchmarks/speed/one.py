"""One contender in a process of its own: python one.py CONTENDER WORKLOAD.

For each line of input it takes that many steps, and prints the last loss and its peak memory.
"""

import re
import sys
from pathlib import Path

from contenders import CONTENDERS
from workloads import BOOK, MAIN, OTHERS

name, workload = sys.argv[1:]
run = CONTENDERS[name](next(work for work in (BOOK, *MAIN, *OTHERS) if work.name == workload))
for line in sys.stdin:
    loss = run(int(line))
    # Not getrusage, whose peak starts at that of the parent process.
    peak = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    print(loss, int(peak[1]) * 1024, flush=True)
