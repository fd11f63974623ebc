"""The core, in reading order.

engine.py       reverse mode, whole: the node, recording an op, the order and the chain rule
tensor.py       the class that users hold, and the safety checks that backward() makes
methods.py      operators and methods, each of which leads to an op
functions.py    NumPy's signatures for the ops, and the functions composed from them

The rest serves those four.

buffer.py       lets values change without spoiling a graph that recorded them
writes.py       what `x.data = y`, `x[key] = y` and `x += y` do
selection.py    makes an element that was not selected contribute nothing, after a NaN
blame.py        finds the op that caused a NaN or an infinity
modes.py        no_grad
origin.py       tells where in the user's code a node was made
graph.py        helpers for the tools that walk a graph
coerce.py       turns what users pass into arrays
hints.py        words errors, and knows PyTorch's spellings
dispatch.py     leads NumPy's own functions, such as `np.sum(x)`, to ours
comparisons.py  remembers what a mask compared, for `derive`
storage.py      names that stored pickles refer to
"""
