"""Which values go by a name, and so get a line and a gradient of their own."""

from collections import Counter
from collections.abc import Collection, Mapping

from ...ops.elementwise import divide, exp, multiply
from ...ops.products import matmul
from ...ops.reductions import softmax
from ...symbolic import Expr, ordered
from .expressions import is_arithmetic, is_number, is_reshape, shape_of, size
from .forward import Forward

SHORT, LONG = 3, 20  # `1 - p` needs no name; past 20 names and ops, a value gets one


def landmarks(
    forward: Forward, gradients: Mapping[Expr, Expr], normalised: Collection[Expr]
) -> set[Expr]:
    """The values that go by a name. The others are written out where they are used."""
    cores = dict.fromkeys(_without_gain(x, forward) for x in normalised)
    for x in cores:
        if x not in forward.names or (x.op is divide and x.inputs[0].op is not exp):
            forward.suggest(x, "xhat")
    uses = Counter(x for expr in forward.values for x in set(expr.inputs))
    backward = [x for x in ordered(gradients.values()) if x not in forward.values]
    read = {forward.scaled.get(x, x) for expr in backward for x in expr.inputs}
    activated = {x for e in forward.values if _is_function(e) for x in e.inputs}
    named = {forward.root, *forward.wanted, *forward.labelled, *normalised, *cores}
    layers: set[Expr] = set()  # a matrix product, and arithmetic on it
    for expr in forward.values:
        if expr not in forward.names:
            continue
        if expr.op is matmul or (is_arithmetic(expr) and layers.intersection(expr.inputs)):
            layers.add(expr)
        length = size(expr, named, LONG)
        worth_a_name = length > SHORT and uses[expr] > 1
        if expr in read:
            plain = expr.op is matmul or (is_arithmetic(expr) and not _is_scaled(expr, forward))
            worth_a_name |= _is_function(expr) or _is_quotient(expr)
            worth_a_name |= length > SHORT and not plain
        if expr.op is None or worth_a_name or length >= LONG or expr in layers & activated:
            named.add(expr)
        if expr in named:
            layers.discard(expr)
    return named


def is_normalised(expr: Expr, gradients: Mapping[Expr, Expr]) -> bool:
    """Whether it is scaled by a reduction, so that its gradient is used as is and in a sum."""
    if expr.op not in (divide, multiply) or not all(x in gradients for x in expr.inputs):
        return expr.op is softmax
    scales = [x for x in expr.inputs if shape_of(x) != shape_of(expr)]
    for _ in range(LONG):  # look back through the likes of 1 / sqrt(var + eps)
        if any(x.op and x.op.shapes == "reduce" for x in scales):
            return True
        passed = (x for x in scales if x.op and (x.op.elementwise or is_reshape(x)))
        scales = list({x for scale in passed for x in scale.inputs if x in gradients})
    return False


def _without_gain(expr: Expr, forward: Forward) -> Expr:
    """Python reads gamma * x / std from the left, so it never computes x / std. Bring that out."""
    product = expr.inputs[0]
    if expr.op is softmax or product.op is not multiply or product in forward.labelled:
        return expr
    for gain, x in product.inputs, product.inputs[::-1]:
        if shape_of(gain) != shape_of(x) == shape_of(expr) and not is_number(gain):
            return forward.regroup(expr, gain, x)
    return expr


def _is_function(expr: Expr) -> bool:
    """Whether it is an activation or the like, and not arithmetic or a mere rearrangement."""
    if expr.op is None or is_arithmetic(expr):
        return False
    return expr.op.elementwise or expr.op.shapes == "axis"


def _is_scaled(expr: Expr, forward: Forward) -> bool:
    return any(forward.scaled.get(x) is expr for x in expr.inputs)


def _is_quotient(expr: Expr) -> bool:
    return expr.op is divide and not is_number(expr.inputs[1])
