"""Train a network with no settings from the user: split the rows, and choose the L2 penalty."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np

from tinygrad_edu import Tensor, optim

from ..metrics import Array, improves, log_prior, row_losses
from ..network import Network
from ..training import Batch, train
from .inputs import Inputs

# A penalty multiplies ½‖w‖² beside the summed loss: it is scikit-learn's 1 / C.
PENALTIES = [10.0**power for power in range(-16, 4)]
BATCH_ROWS = 1024
MIN_EPOCHS = 5
STAGES = 20  # the learning rate falls from one stage to the next
MAX_WHITENED = 500  # inputs; the cost of whitening grows with their cube
VALIDATION_ROWS = 100  # so many outside the largest class are enough to compare two penalties
TUNING_ROWS = 30_000  # the penalty is chosen on so many, or more for rare classes or many inputs
MIN_EVIDENCE = 2.0  # the summed validation loss that a weaker penalty must save


def stratified_folds(y: Array, folds: int, seed: int) -> Iterator[tuple[Array, Array]]:
    """Yield training and held-out rows, both shuffled. Each class is dealt out like cards."""
    shuffled = np.random.default_rng(seed).permutation(len(y))
    fold = np.empty(len(y), int)
    fold[np.argsort(y[shuffled], kind="stable")] = np.arange(len(y)) % folds
    for k in range(min(folds, len(y))):
        yield shuffled[fold != k], shuffled[fold == k]


def principal_axes(x: list[Array], weights: Array) -> tuple[Array, Array, Array]:
    """These batches' weighted mean, their uncorrelated directions, and the variance in each."""
    shares = weights / weights.sum()
    centre = np.sum([s @ part for part, s in zip(x, shares, strict=True)], axis=0)
    spread = ((part - centre) * np.sqrt(s)[:, None] for part, s in zip(x, shares, strict=True))
    if len(centre) > MAX_WHITENED:  # keep the columns as they are: a dot product with 1
        return centre, np.array(1.0), np.sum([np.square(d).sum(axis=0) for d in spread], axis=0)
    variances, axes = np.linalg.eigh(sum(d.T @ d for d in spread))
    return centre, axes, variances.clip(min=0)


def narrowest_spread(x: Array) -> float:
    """How far values typically lie from the median, in the column where that is least.

    It is near 1 for standardised columns, unless a few huge values squash the rest together.
    """
    gaps = np.abs(x - np.median(x, axis=0))
    return float(min([1.0, *(np.median(gap[gap > 0]) for gap in gaps.T if gap.any())]))


@dataclass
class Problem:
    """Encoded rows with their class numbers, and the kind of network to fit to them."""

    x: Inputs
    y: Array
    classes: int
    hidden: int
    seed: int
    folds: int = 1  # how many problems like this one the job has

    def stages(self, rows: Array, penalty: float) -> Iterator[tuple[int, Network]]:
        """Train a new network on `rows`, yielding it with the step count after each stage.

        Weights may have to grow huge under a weak penalty, so it is reached from 1 in rounds.
        """
        done, network = 0, None
        for stop in [*(p for p in reversed(PENALTIES) if penalty < p <= 1), penalty]:
            start, earlier = network, done
            for steps, network in self.descend(rows, stop, start):
                done = earlier + steps
                yield done, network

    def descend(
        self, rows: Array, penalty: float, start: Network | None, runs: int = 1
    ) -> Iterator[tuple[int, Network]]:
        """One round of training, from `start` or afresh. `runs` rounds of this size are planned."""
        count = math.ceil(len(rows) / BATCH_ROWS)
        parts = np.resize(rows, (count, math.ceil(len(rows) / count)))  # one shape to compile
        shrinkage = penalty / len(rows)

        # Adam crawls where columns are nearly alike, or where the rows still in doubt lie close
        # together, as in a skewed column. So it trains a twin of the network on inputs that are
        # whitened for those rows. Its first weights u stand for axes @ (stretch * u).
        doubt = np.full(parts.shape, 0.25)  # p·(1 − p): how much each row's loss curves
        if start:
            p = np.exp([start.log_probabilities(self.x[part]) for part in parts])
            doubt = (p * (1 - p)).sum(axis=-1) / 2 + 1e-30
        x, dense = self.x, self.x.places
        variances = np.empty(x.width)
        gathered = [x.dense.take(part, axis=0) for part in parts]
        centre, axes, variances[dense] = principal_axes(gathered, doubt)
        for lookup, codes in zip(x.lookups, x.codes.T, strict=True):  # these are only rescaled
            totals = np.bincount(codes[parts].ravel() + 1, doubt.ravel(), len(lookup.shares) + 1)
            variances[lookup.place] = totals[1:] / totals.sum()
        stretch = (variances[:, None] + shrinkage / doubt.mean()) ** -0.5
        network, twin = (Network(x.width, self.hidden, self.classes, self.seed) for _ in "12")

        def batch(rows: Array) -> Batch:
            whitened = (gathered.pop(0) - centre).dot(axes) * stretch[dense].T
            coded = [(codes.clip(min=0), 1.0 * (codes[:, None] >= 0)) for codes in x.codes[rows].T]
            return *twin.batch(whitened, self.y[rows]), *map(Tensor, chain(*coded))

        batches = [batch(part) for part in parts]
        first = "hidden" if self.hidden else "output"
        weight, bias = f"{first}.weight", f"{first}.bias"
        u, offset = twin.first.parameters()
        if start:
            state = start.state_dict()
            state[bias] = state[bias] + centre @ state[weight][dense]
            state[weight][dense] = np.dot(axes.T, state[weight][dense])
            # The random part revives units that the last penalty flattened.
            state[weight] = state[weight] / stretch + 0.1 * u.numpy()
        else:  # near the baseline: a rare class's bias would otherwise have far to travel
            prior, state = log_prior(self.y[rows], self.classes), twin.state_dict()
            state["output.bias"] = np.diff(prior) if self.classes == 2 else prior
        twin.load_state_dict(state)
        strength = Tensor(shrinkage / 2)  # not a constant, so that rounds share compiled code

        def loss_of(whitened: Tensor, y: Tensor, *coded: Tensor) -> Tensor:
            weights = u * stretch
            sums = offset + whitened @ (u[dense] if coded else u) if len(dense) else offset
            for lookup, codes, known in zip(x.lookups, coded[::2], coded[1::2], strict=True):
                sums = sums + lookup.times(weights, codes, known)
            squares: Tensor = weights.square().sum()  # turning by `axes` keeps lengths
            if twin.hidden is not None:
                squares += twin.output.weight.square().sum()
            return twin.cross_entropy(twin.finish(sums), y) + strength * squares

        # Weights that are already large must take steps in proportion, if they are to grow further.
        rate = 0.1 if self.hidden else max(0.2, 0.1 * np.abs(u.numpy()).max().item())
        optimizer = optim.Adam(twin.parameters(), lr=rate, betas=(0.9, 0.99))
        steps = max(300 if self.hidden else 200, MIN_EPOCHS * len(batches))
        pauses = [steps * stage // STAGES for stage in range(1, STAGES + 1)]
        runs *= math.ceil(self.folds / 3)  # the folds come in about three shapes
        for done in chain([] if start else [0], train(loss_of, optimizer, batches, pauses, runs)):
            optimizer.lr = rate * (1 + math.cos(math.pi * done / steps)) / 2
            state = twin.state_dict()
            state[weight] = stretch * state[weight]
            state[weight][dense] = np.dot(axes, state[weight][dense])
            state[bias] = state[bias] - centre @ state[weight][dense]
            network.load_state_dict(state)
            yield done, network

    def losses(self, network: Network, rows: Array) -> Array:
        return row_losses(network.log_probabilities(self.x[rows]), self.y[rows])

    def choose_penalty(self, rows: Array) -> float:
        """Move each way from the usual best, while the loss on unseen rows clearly falls."""
        counts = np.bincount(self.y[rows])
        rarest = counts[counts > 0].min() / len(rows)
        weights = self.x.width * max(self.hidden, 1)
        rows = rows[: max(TUNING_ROWS, math.ceil(20 * max(weights, 50) / rarest))]
        splits = list(stratified_folds(self.y[rows], 3, self.seed))
        minority = len(rows) - np.bincount(self.y[rows]).max()
        splits = splits[: math.ceil(3 * VALIDATION_ROWS / max(minority, 1))]
        networks: dict[int, Network] = {}  # the last one trained on each split

        def validation_losses(penalty: float) -> Array:
            losses = []
            for k, (inner, unseen) in enumerate(splits):
                start = networks[k] if penalty < 1 else None
                *_, (_, network) = self.descend(rows[inner], penalty, start, runs=3)
                if penalty <= 1:
                    networks[k] = network
                losses.append(self.losses(network, rows[unseen]))
            return np.concatenate(losses)

        best = 10.0 if self.hidden else 1.0
        lowest = validation_losses(best)
        stronger = [penalty for penalty in PENALTIES if penalty > best]
        weaker = [penalty for penalty in reversed(PENALTIES) if penalty < best]
        # Until the penalty is below spread², it flattens a squashed column, and on few rows even
        # 1 may flatten a network. So the search looks beyond those, even if nothing has improved.
        spread = narrowest_spread(self.x.dense[rows[:BATCH_ROWS]])
        # A weaker penalty needs more evidence, since overfitting does the greater harm.
        for direction, standard_errors, margin in (stronger, 0.5, 0), (weaker, 1.0, MIN_EVIDENCE):
            for penalty in direction:
                losses = validation_losses(penalty)
                if improves(lowest - margin / len(losses), losses, standard_errors):
                    best, lowest = penalty, losses
                elif not spread**2 <= penalty <= 1:
                    break
        return best
