"""The one training loop, which every model uses."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from models.console import progress
from tinygrad_edu import Tensor, optim

Batch = tuple[Tensor, Tensor]


def train(
    loss_of: Callable[[Tensor, Tensor], Tensor],
    optimizer: optim.Optimizer,
    batches: Sequence[Batch],
    pauses: Sequence[int],
) -> Iterator[int]:
    """Minimise `loss_of(x, y)`, taking the batches in turn.

    It yields each step count in `pauses` on reaching it, and stops at the last. During a pause
    the caller may measure the model or change `optimizer.lr`.
    """

    def step(x: Tensor, y: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = loss_of(x, y)
        loss.backward()
        optimizer.step()
        return loss

    with progress(pauses[-1], "training", "step") as advance:
        for start, stop in pairwise([0, *pauses]):
            for count in range(start, stop):
                step(*batches[count % len(batches)])
            advance(stop - start)
            yield stop
