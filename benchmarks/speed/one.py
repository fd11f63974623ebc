"""One contender in a process of its own: python one.py CONTENDER WORKLOAD.

For each line of input it takes that many steps, and prints the last loss and its peak memory. If
the number is followed by a file's name, it saves its weights there.
"""

import re
import sys
from pathlib import Path

import networks
import numpy as np
from contenders import CONTENDERS
from workloads import BOOK, MAIN, OTHERS

name, workload = sys.argv[1:]
work = next(work for work in (BOOK, *MAIN, *OTHERS, *networks.NETWORKS) if work.name == workload)
run = (networks.contenders(work) if work in networks.NETWORKS else CONTENDERS)[name](work)
for line in sys.stdin:
    count, _, file = line.strip().partition(" ")
    loss = run(int(count))
    if file and run.weights:
        np.save(file, np.concatenate([np.asarray(x) for x in run.weights()], axis=None))
    # Not getrusage, whose peak starts at that of the parent process.
    peak = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    print(loss, int(peak[1]) * 1024, flush=True)
