"""The one training loop, which every model uses."""

from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from itertools import pairwise

from models.console import progress
from tinygrad_edu import Tensor, optim
from tinygrad_edu.jit import jit

Batch = tuple[Tensor, Tensor]

# What the Numba back end roughly costs and saves against the NumPy one, in seconds.
COMPILE_SECONDS = 2.0
SAVING_PER_STEP = 20e-6  # Python's overhead
SAVING_PER_VALUE = 2e-9  # for each row and unit, by fusing the elementwise work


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

    compiled = jit(step, backend=choose_backend(optimizer, batches, pauses[-1]))
    # With the gradients already there, the first step is like the rest, and one trace serves all.
    loss_of(*batches[0]).backward()
    with progress(pauses[-1], "training", "step") as advance:
        for start, stop in pairwise([0, *pauses]):
            if len(batches) == 1:
                compiled.repeat(stop - start, *batches[0])
            else:
                for count in range(start, stop):
                    compiled(*batches[count % len(batches)])
            advance(stop - start)
            yield stop


def choose_backend(optimizer: optim.Optimizer, batches: Sequence[Batch], steps: int) -> str:
    """Numba, if it is installed and should win back the time that it takes to compile.

    The estimate comes from sizes and not from a clock, so that every run rounds in the same way.
    """
    units = sum(p.shape[-1] for p in optimizer.params if p.ndim == 2)  # the layers' widths
    values = len(batches[0][0]) * max(units, 1)
    saving = steps * (SAVING_PER_STEP + SAVING_PER_VALUE * values)
    return "numba" if saving > COMPILE_SECONDS and find_spec("numba") else "numpy"
