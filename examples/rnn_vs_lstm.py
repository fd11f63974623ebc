"""An RNN and an LSTM try to recall the first symbol of a long sequence.

To learn that, the gradient has to travel back through every step. The RNN's shrinks at each, and
the LSTM's passes along its memory. It writes rnn_vs_lstm.png into the current folder.
Try a LENGTH of 8, or the LSTM without its starting biases.
"""

import numpy as np
from matplotlib.figure import Figure
from tqdm import trange

from tinygrad_edu import Tensor, nn, no_grad, optim

LENGTH, SYMBOLS, HIDDEN, BATCH, STEPS = 100, 4, 24, 32, 200
rng = np.random.default_rng(0)


def sequences(count):
    """One-hot symbols of shape (LENGTH, count, 2 * SYMBOLS), and the first of each sequence."""
    symbols = rng.integers(SYMBOLS, size=(LENGTH, count))
    symbols[1:] += SYMBOLS  # the rest are noise, from another alphabet
    return np.eye(2 * SYMBOLS)[symbols], symbols[0]


class Recall(nn.Module):
    def __init__(self, Cell):
        self.cell = Cell(2 * SYMBOLS, HIDDEN, rng=rng)
        self.head = nn.Linear(HIDDEN, SYMBOLS, rng=rng)

    def forward(self, inputs):
        state = None
        for x in inputs:
            state = self.cell(x, state)
        return self.head(state[0] if isinstance(state, tuple) else state)


models = {"RNN": Recall(nn.RNNCell), "LSTM": Recall(nn.LSTMCell)}
# The gates' biases start so that the LSTM writes little to its memory, and keeps most of it.
models["LSTM"].cell.bias_hh.data[: 2 * HIDDEN] += np.repeat([-5, 5], HIDDEN)
figure = Figure(figsize=(9, 3.6), layout="constrained")
gradient_axes, loss_axes = figure.subplots(1, 2)
accuracies = {}

for name, model in models.items():
    inputs, first = sequences(BATCH)
    inputs = Tensor(inputs, requires_grad=True)  # to see how much gradient reaches each step
    nn.cross_entropy(model(inputs), first).backward()
    gradient_axes.semilogy(np.linalg.norm(inputs.grad, axis=(1, 2)), label=name)

    optimizer, losses = optim.Adam(model.parameters(), lr=0.01), []
    for _ in trange(STEPS, desc=name, unit="step"):
        inputs, first = sequences(BATCH)
        optimizer.zero_grad()
        loss = nn.cross_entropy(model(inputs), first)
        loss.backward()
        optim.clip_grad_norm_(optimizer.params, 1.0)
        optimizer.step()
        losses.append(loss.item())
    loss_axes.plot(losses, label=name)

    inputs, first = sequences(1000)
    with no_grad():
        accuracies[name] = np.mean(model(inputs).argmax(axis=1) == first)
    print(f"The {name} recalls {accuracies[name]:.0%}; guessing gives {1 / SYMBOLS:.0%}.")

gradient_axes.set(
    xlabel="time step", ylabel="size of the input's gradient", title="Before training"
)
loss_axes.set(xlabel="training step", ylabel="loss", title="Recalling the first symbol")
gradient_axes.legend()
figure.savefig("rnn_vs_lstm.png", dpi=100)
print("Look at rnn_vs_lstm.png.")
