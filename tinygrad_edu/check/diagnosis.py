"""Recognise the usual mistakes, by undoing each in turn to see if that repairs the gradient."""

from collections.abc import Iterator, Mapping
from itertools import chain, combinations
from typing import Any

import numpy as np

from .evidence import UPSTREAM, Evidence
from .finding import RESOLUTION, tolerance_for
from .problem import Mask
from .slope import Floats
from .wrong_regions import listed, place

# A sentence, with what follows the place where it applies; and the elements that it accounts for.
Mistake = tuple[str, str, Mask]


def diagnose(evidence: Evidence, claim: Floats, others: Mapping[str, Floats]) -> tuple[str, ...]:
    """The simplest account of a wrong gradient of the right shape. `others` are other claims."""
    claimed = evidence.pick(claim)
    wrong = ~evidence.matches(claimed)
    if not claim.any():
        return (f"It is zero everywhere, but the function does depend on {evidence.name}.",)
    everywhere = _mistakes(evidence, claimed, np.ones_like(wrong)) if wrong.any() else ()
    in_part = _mistakes(evidence, claimed, wrong) if 0 < wrong.sum() < wrong.size else ()
    causes = chain(
        (f"{head}.{tail}" for head, tail, fits in everywhere if fits.all()),
        _misplaced(evidence, claim, wrong, others),
        (
            f"{head}{place(evidence, wrong, fits)}.{tail}"
            for head, tail, fits in in_part
            if fits[wrong].all()
        ),
    )
    notes = [cause] if (cause := next(causes, None)) else []
    notes += _agreement(evidence, claim)
    if wrong.any() and wrong.size > 1 and (evidence.is_jacobian or not notes):
        notes.append(listed(evidence, wrong))
    return tuple(notes)


def _agreement(evidence: Evidence, claim: Floats) -> tuple[str, ...]:
    """If every gap is below 0.01%: how many digits agree, and the `rtol` that accepts that."""
    gaps, sizes = abs(evidence.pick(claim) - evidence.numerical), abs(evidence.numerical)
    real = gaps > evidence.doubt
    if not real.any() or (gaps[real] > 0.01 * sizes[real]).any():
        return ()
    gap = gaps[real].max() / sizes.max()
    if not gap < 0.99 * RESOLUTION:
        return ()
    rtol = next(10.0**n for n in range(-30, 0) if tolerance_for(10.0**n) > 2 * gap)
    return (
        f"It agrees to {int(-np.log10(gap))} digits. If the function is no more exact than that, "
        f"as a solver may be, pass rtol={rtol:.0e} to accept it.",
    )


def reshaped(evidence: Evidence, claim: Floats) -> tuple[str, ...]:
    """What would repair a gradient of the wrong shape."""
    shape, size = evidence.shape, int(np.prod(evidence.shape))
    if evidence.equals(claim.T):
        return ("It is transposed.",)
    if claim.size == size and evidence.equals(claim.reshape(shape)):
        return (f"Its values are right: reshape it to {shape}.",)
    if claim.size == size and evidence.equals(claim.reshape(shape, order="F")):
        return (f"Its values are right, but in Fortran order: reshape it to {shape}, order='F'.",)
    if claim.size**2 == size and evidence.equals(np.diag(claim.ravel()).reshape(shape)):
        return ("It is the diagonal of the Jacobian, and so the gradient of the outputs' sum.",)
    for count in range(1, claim.ndim + 1):
        for axes in combinations(range(claim.ndim), count):
            for word, reduced in (("sum", claim.sum(axes)), ("mean", claim.mean(axes))):
                if reduced.size == size and evidence.equals(reduced.reshape(shape)):
                    where = f"axis {axes[0]}" if count == 1 else f"axes {axes}"
                    return (f"A {word} over {where} is missing: {evidence.name} was broadcast.",)
    return ()


def _mistakes(evidence: Evidence, claimed: Floats, part: Mask) -> Iterator[Mistake]:
    """Mistakes in the values, each fitted to one part of the measured elements."""
    name, numerical = evidence.name, evidence.numerical
    clear = part & evidence.clear
    # A number that is fitted needs others to confirm it, and equal elements confirm nothing.
    telling = part & (abs(claimed - numerical) > 30 * evidence.allowed)
    witnesses = len({f"{value:.5g}" for value in numerical[telling]})
    if not telling.any():
        return
    yield "It is zero", f" The function does depend on {name} there.", claimed == 0
    if clear.any():
        yield "The sign is flipped", "", evidence.matches(claimed, -1.0)
        # The upstream gradient of a scalar is our own number, and would pass for a constant.
        factors = list(_array_factors(evidence, claimed))
        yield from (mistake for mistake in factors if UPSTREAM in mistake[0])
        best = np.argmin(np.where(clear, evidence.doubt / abs(numerical), np.inf))
        factor = float(claimed[best] / numerical[best])
        ratio = max(abs(factor), 1 / abs(factor)) if factor else np.nan
        constant: list[Mistake] = []
        if abs(factor - 1) >= 0.99 * RESOLUTION and ratio < np.inf:
            constant = [(*_constant_factor(factor, evidence), evidence.matches(claimed, factor))]
        whole_number = ratio < 1e4 and abs(ratio - np.round(ratio)) < 1e-5
        if clear.sum() > 1 if part.all() else witnesses > 1 or whole_number:
            yield from constant
        yield from factors
        if part.all():  # with one element any ratio is constant, so this comes second
            yield from constant

    x = evidence.pick(evidence.arrays[name])
    l2, l1 = (f"*{name}", x), (f"*sign({name})", np.sign(x))
    for terms, remark in (
        ([("", np.ones_like(x))], ""),
        ([l2], " An L2 penalty has such a gradient."),
        ([l1], " An L1 penalty has such a gradient."),
        ([l2, l1], " L2 and L1 penalties have such gradients."),
    ):
        # Two elements would fit too easily, unless they are two weights beside an intercept.
        beside_intercept = terms[0] is l2 and len(terms) == 1 and (~part).sum() == 1
        if witnesses + beside_intercept > len(terms) + 1:
            weights, fit = _fit(evidence, [term for _, term in terms], numerical - claimed, part)
            text = " + ".join(
                f"{w:.4g}{suffix}" for w, (suffix, _) in zip(weights, terms, strict=True)
            )
            if np.ptp(abs(x[part])) == 0:  # then L1 and L2 penalties have the same gradient
                remark = f" To see how it depends on {name}, check where its elements differ."
            elif not remark and abs(np.sign(x[part]).sum()) == part.sum():
                remark = f" As {name} has one sign here, that may be the gradient of an L1 penalty."
            yield f"A term is missing: add {text}", remark, evidence.matches(claimed + fit)
    if witnesses > 3 and part.all():
        (times, weight), fit = _fit(evidence, [claimed, x], numerical, part)
        text = f"It is right if you multiply it by {times:.4g} and add {weight:.4g}*{name}"
        yield text, " Are the loss and its L2 penalty scaled alike?", evidence.matches(fit)


def _fit(evidence: Evidence, terms: list[Floats], target: Floats, part: Mask) -> tuple[Any, Floats]:
    """The weights that bring a sum of terms closest to a target, and that sum."""
    basis = np.stack(terms, axis=1)
    allowed = evidence.allowed[part]
    trust = allowed.max() / np.maximum(allowed, 1e-6 * allowed.max())
    weights = np.linalg.lstsq(basis[part] * trust[:, None], target[part] * trust)[0]
    return weights, basis @ weights


def _array_factors(evidence: Evidence, claimed: Floats) -> Iterator[Mistake]:
    name, x = evidence.name, evidence.arrays[evidence.name]
    factors = [(key, array, "") for key, array in evidence.arrays.items()]
    chain_rule = f" That is the chain rule's, if {name} is on a log scale."
    factors += [
        (f"exp({name})", np.exp(x), chain_rule),
        (f"2*exp(2*{name})", 2 * np.exp(2 * x), chain_rule),
        (f"log(10)*10**{name}", np.log(10) * 10**x, chain_rule),
    ]
    for key, array, remark in factors:
        if _broadcasts(array, evidence.shape):
            values = evidence.pick(array)
            extra = evidence.matches(claimed, values) & np.isfinite(values)
            yield f"It has an extra factor of {key}", "", extra
            yield f"A factor of {key} is missing", remark, evidence.matches(claimed * values)


def _constant_factor(factor: float, evidence: Evidence) -> tuple[str, str]:
    size = abs(factor)
    large = max(size, 1 / size)
    sign = ", and its sign is flipped" if factor < 0 else ""
    text = f"It is too {'large' if size > 1 else 'small'} by a factor of {large:.6g}{sign}"
    for name, array in evidence.arrays.items():
        counts = {f"the length of axis {axis}": n for axis, n in enumerate(np.shape(array))}
        for what, count in {"the size": np.size(array), **counts}.items():
            if count > 2 and abs(large - count) < 1e-5 * count:
                return text, f" That is {what} of {name}: are a sum and a mean mixed up?"
    return text, ""


def _misplaced(
    evidence: Evidence, claim: Floats, wrong: Mask, others: Mapping[str, Floats]
) -> Iterator[str]:
    """Mistakes that leave the right values in the wrong places."""
    name, flat = evidence.name, claim.ravel()
    if not (wrong & evidence.clear).any():
        return
    for other, gradient in others.items():
        if evidence.equals(gradient):
            yield f"The gradient that was given for {other} is the one for {name}."
    if claim.ndim > 1 and evidence.equals(claim.swapaxes(-1, -2)):
        yield "It is transposed."
    positions = evidence.elements[wrong]
    claimed, order = np.sort(flat[positions]), np.argsort(evidence.numerical[wrong])
    gaps = abs(claimed - evidence.numerical[wrong][order])
    shuffled = (gaps <= evidence.allowed[wrong][order]).all()
    if shuffled and len(positions) == 2:
        first, second = (list(map(int, np.unravel_index(i, claim.shape))) for i in positions)
        yield f"The elements {first} and {second} are swapped."

    mixed_up = "C order and Fortran order are mixed up"
    reread = claim.ravel("F").reshape(claim.shape), flat.reshape(claim.shape, order="F")
    if any(map(evidence.equals, reread)):
        yield f"{mixed_up}: look at each ravel and reshape."
    # In a packed vector, one matrix may be affected. Its first and last elements stay in place.
    for start, end in {(0, flat.size), (max(positions[0] - 1, 0), positions[-1] + 2)}:
        block = flat[start:end]
        for rows in (n for n in range(2, min(block.size // 2, 4096) + 1) if block.size % n == 0):
            repaired = np.concatenate([flat[:start], block.reshape(-1, rows).T, flat[end:]], None)
            if claim.ndim == 1 and evidence.equals(repaired):
                matrix = f"a matrix of shape {(rows, block.size // rows)}"
                yield f"{mixed_up}, if {name}[{start}:{start + block.size}] is {matrix}."
    for shift, way in ((1, "early"), (-1, "late")):
        if evidence.equals(np.roll(claim, shift, axis=-1) if claim.ndim else claim):
            yield f"Its elements come one place too {way}: is an intercept at the wrong end?"
    if shuffled:
        yield f"Elements are swapped{place(evidence, wrong, wrong)}."


def _broadcasts(array: Any, shape: tuple[int, ...]) -> bool:
    pairs = zip(np.shape(array)[::-1], shape[::-1], strict=False)
    return np.ndim(array) <= len(shape) and all(n in (1, m) for n, m in pairs)
