"""Say where in a gradient the wrong elements are: in a block, on the diagonal, or one by one."""

import numpy as np

from .evidence import Evidence
from .problem import Mask

LISTED = 8  # elements that are named one by one


def place(evidence: Evidence, wrong: Mask, fits: Mask) -> str:
    """The end of a sentence on a mistake that `fits` the `wrong` elements, and perhaps others."""
    if (~fits).sum() == 1 and wrong.sum() > 1:
        return f", except at {_one_by_one(evidence, ~fits)}"
    if wrong.sum() == 1:
        return f" in {_one_by_one(evidence, wrong)}"
    if not evidence.complete:
        first, *_, last = (_index(evidence, i) for i in np.flatnonzero(wrong)[[0, -1]])
        return f" in part of a sample, from {first} to {last}"
    return f" {_region(evidence, wrong, fits) or f'at {_one_by_one(evidence, wrong)}'}"


def listed(evidence: Evidence, wrong: Mask) -> str:
    """A sentence that counts the wrong elements, and names them."""
    kind = "entries" if evidence.is_jacobian else "elements"
    sample = "" if evidence.complete else " in a sample"
    count = f"It is wrong in {wrong.sum():,} of {wrong.size:,} {kind}{sample}"
    if wrong.all():
        return f"{count}."
    region = _region(evidence, wrong, wrong) if evidence.complete and wrong.sum() > 1 else ""
    if region and wrong.sum() > LISTED:
        return f"{count}, {region}."
    return f"{count}{region and f', {region}'}: {_one_by_one(evidence, wrong)}."


def _region(evidence: Evidence, wrong: Mask, fits: Mask) -> str:
    """A simple region that holds all the wrong elements and only such as fit; or nothing."""
    indices = np.array(np.unravel_index(evidence.elements, evidence.shape))
    low, high = indices[:, wrong].min(axis=1), indices[:, wrong].max(axis=1) + 1
    slices = [
        ":" if end - start == length else str(start) if end - start == 1 else f"{start}:{end}"
        for start, end, length in zip(low, high, evidence.shape, strict=True)
    ]
    block = f"in {'the block ' if evidence.is_jacobian else evidence.name}[{', '.join(slices)}]"
    regions = {block: ((low <= indices.T) & (high > indices.T)).all(axis=1)}
    if len(evidence.shape) == 2 and evidence.shape[0] == evidence.shape[1]:
        row, column = indices
        regions |= {
            "on the diagonal": row == column,
            "above the diagonal": row < column,
            "below the diagonal": row > column,
            "off the diagonal": row != column,
        }
    suitable = (
        text for text, inside in regions.items() if inside[wrong].all() & fits[inside].all()
    )
    return next(suitable, "")


def _one_by_one(evidence: Evidence, chosen: Mask) -> str:
    names = [_index(evidence, i) for i in np.flatnonzero(chosen)[:LISTED]]
    more = int(chosen.sum()) - LISTED
    return ", ".join(names) + (f" and {more:,} more" if more > 0 else "")


def _index(evidence: Evidence, i: int) -> str:
    index = [int(n) for n in np.unravel_index(evidence.elements[i], evidence.shape)]
    return f"{'' if evidence.is_jacobian else evidence.name}{index}"
