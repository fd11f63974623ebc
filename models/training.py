"""The one training loop, which every model uses."""

from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from itertools import pairwise

from tinygrad_edu import Tensor, optim
from tinygrad_edu.jit import jit

from .console import progress

Batch = tuple[Tensor, ...]

# What the native back end costs and saves against the NumPy one, in seconds. Measured on networks
# from 35 rows and no hidden layer to 1,024 rows and 256 hidden units.
COMPILE_SECONDS = 0.2  # 0.12 to 0.17 for each shape, with nothing cached
SAVING_PER_STEP = 15e-6  # Python's overhead
SAVING_PER_VALUE = 2e-9  # 1e-9 to 3e-9 for each row and unit, by fusing the elementwise work


def train(
    loss_of: Callable[..., Tensor],
    optimizer: optim.Optimizer,
    batches: Sequence[Batch],
    pauses: Sequence[int],
    runs: int = 1,
) -> Iterator[int]:
    """Minimise `loss_of(*batch)`, taking the batches in turn.

    It yields each step count in `pauses` on reaching it, and stops at the last. During a pause
    the caller may measure the model or change `optimizer.lr`. `runs` is how many calls with the
    same shapes the job makes: they share the cost of compiling.
    """

    def step(*batch: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = loss_of(*batch)
        loss.backward()
        optimizer.step()
        return loss

    compiled = jit(step, backend=choose_backend(optimizer, batches, runs * pauses[-1]))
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
    """The native back end, if it is installed and should win back its time to compile.

    The estimate comes from sizes, not from a clock or the cache, so that every run rounds alike.
    """
    units = sum(p.shape[-1] for p in optimizer.params if p.ndim == 2)  # the layers' widths
    values = len(batches[0][0]) * max(units, 1)
    saving = steps * (SAVING_PER_STEP + SAVING_PER_VALUE * values)
    return "numba" if saving > COMPILE_SECONDS and find_spec("llvmlite") else "numpy"
