"""Engines of three designs. Each is right, unless it is given the name of a bug to have."""

import heapq
import itertools

import numpy as np
import pytest


def unbroadcast(grad, shape, bug):
    while grad.ndim > len(shape) and bug != "added axis":
        grad = grad.sum(axis=0)
    for axis in range(-len(shape), 0):
        if shape[axis] == 1 and bug != "stretched axis":
            grad = grad.sum(axis=axis, keepdims=True)
    return np.asarray(grad)


def with_operators(base, bug):
    """Add the ops to a class whose `record(value, inputs, rule)` makes a node."""

    class Value(base):
        def binary(self, other, forward, rule):
            other = other if isinstance(other, Value) else Value(other)
            a, b = self.data, other.data

            def summed(g):
                grads = zip(rule(g, a, b), (a, b), strict=True)
                return [unbroadcast(grad, x.shape, bug) for grad, x in grads]

            return self.record(forward(a, b), [self, other], summed)

        def __add__(self, other):
            return self.binary(other, np.add, lambda g, a, b: (g, g))

        def __mul__(self, other):
            return self.binary(other, np.multiply, lambda g, a, b: (g * b, g * a))

        def __sub__(self, other):
            return self.binary(other, np.subtract, lambda g, a, b: (g, -g))

        def __rsub__(self, other):
            return self - other if bug == "swapped" else Value(other) - self

        def __matmul__(self, other):
            def rule(g, a, b):
                return g @ (b if bug == "transposed" else b.T), a.T @ g

            return self.binary(other, np.matmul, rule)

        def tanh(self):
            out = np.tanh(self.data)
            slope = 1 - out if bug == "wrong rule" else 1 - out**2
            return self.record(out, [self], lambda g: [slope if bug == "upstream" else g * slope])

        def relu(self):
            out = np.abs(self.data) if bug == "forward" else np.maximum(self.data, 0)
            slope = 1 if bug == "negative side" else self.data >= 0
            return self.record(out, [self], lambda g: [g * slope])

        def sum(self):
            return self.record(self.data.sum(), [self], lambda g: [g * np.ones(self.data.shape)])

        def __getitem__(self, index):
            def rule(g):
                spread = np.zeros(self.data.shape)
                if bug == "repeated":
                    spread[index] += g
                else:
                    np.add.at(spread, index, g)
                return [spread]

            return self.record(self.data[index], [self], rule)

    return Value


def add(total, share, bug):
    if total is None or bug == "overwritten":
        return np.asarray(share)
    if bug == "shared":
        total += share
        return total
    return np.asarray(total + share)


def closures(bug):
    """As micrograd: each result holds a function, and a depth-first search orders them."""

    class Base:
        def __init__(self, data):
            self.data, self.grad = np.array(data, float), None
            self.inputs, self.push = [], lambda: None

        def record(self, value, inputs, rule):
            out = type(self)(value)

            def push():
                for x, share in zip(inputs, rule(out.grad), strict=True):
                    x.grad = add(x.grad, share, bug)

            out.inputs, out.push = inputs, push
            return out

        def backward(self):
            before, after = [], []

            def visit(node):
                if node not in before or bug == "twice":
                    before.append(node)
                    for x in node.inputs:
                        visit(x)
                    after.append(node)

            visit(self)
            self.grad = np.ones(self.data.shape)
            for node in before if bug in ("order", "twice") else reversed(after):
                node.push()

    return with_operators(Base, bug)


def op_classes(bug):
    """As DeZero: a result points to a function object, and the deepest of those runs first."""
    serial = itertools.count()

    class Function:
        def __init__(self, inputs, rule, output):
            self.inputs, self.rule, self.output = inputs, rule, output
            self.depth = 1 + max(x.creator.depth if x.creator else 0 for x in inputs)

    class Base:
        def __init__(self, data, requires_grad=False):
            self.data, self.grad, self.creator = np.array(data, float), None, None
            self.requires_grad = requires_grad

        def record(self, value, inputs, rule):
            out = type(self)(value, any(x.requires_grad for x in inputs))
            out.creator = Function(inputs, rule, out)
            return out

        def backward(self):
            assert self.data.size == 1
            self.grad, waiting, seen = np.ones(()), [(0, 0, self.creator)], set()
            while waiting:
                f = heapq.heappop(waiting)[2]
                for x, share in zip(f.inputs, f.rule(f.output.grad), strict=True):
                    if x.requires_grad:
                        x.grad = add(x.grad, share, bug)
                    if x.requires_grad and x.creator and (x not in seen or bug == "twice"):
                        seen.add(x)
                        priority = 0 if bug == "order" else -x.creator.depth
                        heapq.heappush(waiting, (priority, next(serial), x.creator))

    return with_operators(Base, bug)


def tape(bug):
    """One global list of ops, replayed backwards. An exception leaves it uncleared."""
    entries = []

    class Base:
        def __init__(self, data):
            self.data, self.grad = np.array(data, float), None

        def record(self, value, inputs, rule):
            out = type(self)(value)
            if bug == "twice":  # an entry for each use of a result
                entries.extend(e for e in entries[-20:] if e[0] in inputs and e[0].used)
            for x in inputs:
                x.used = True
            out.used = False
            entries.append((out, inputs, rule))
            return out

        def backward(self):
            self.grad = np.ones(self.data.shape)
            for out, inputs, rule in entries if bug == "order" else reversed(entries):
                if out.grad is not None:
                    for x, share in zip(inputs, rule(out.grad), strict=True):
                        x.grad = add(x.grad, share, bug)
            entries.clear()

    return with_operators(Base, bug)


DESIGNS = {"closures": closures, "op classes": op_classes, "tape": tape}


@pytest.fixture(params=DESIGNS)
def design(request):
    return DESIGNS[request.param]
