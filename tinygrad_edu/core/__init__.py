"""The core, in reading order.

graph.py      reverse mode itself: the node, the order and the chain rule
tensor.py     how ops are recorded, and what backward() does around the pass
selection.py  why an element that was not selected contributes nothing
storage.py    how values can change without spoiling a graph
functions.py  NumPy's signatures, and the composite functions
methods.py    operators, methods and NumPy's names

blame.py, coerce.py and spelling.py check inputs and word errors.
"""
