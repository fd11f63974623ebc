"""A convolutional network that reads scikit-learn's 8×8 handwritten digits.

It needs scikit-learn for the data (E. Alpaydin, UCI, 1998), and writes digits_cnn.png into
the current folder. Try it without the BatchNorm2d layers, or without model.eval().
"""

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from tqdm import trange

from tinygrad_edu import nn, no_grad, optim

EPOCHS, BATCH = 15, 32
rng = np.random.default_rng(0)

digits = load_digits()
images, labels = digits.images[:, None] / 16, digits.target  # shapes (1797, 1, 8, 8) and (1797,)
held_out, training = np.split(rng.permutation(len(images)), [450])

model = nn.Sequential(
    nn.Conv2d(1, 16, 3, padding="same", rng=rng),
    nn.BatchNorm2d(16),
    nn.ReLU(),
    nn.Conv2d(16, 32, 3, padding="same", rng=rng),
    nn.BatchNorm2d(32),
    nn.ReLU(),
    nn.MaxPool2d(2),
    nn.Flatten(),
    nn.Dropout(0.25, rng=rng),
    nn.Linear(32 * 4 * 4, 10, rng=rng),
)
optimizer = optim.Adam(model.parameters())
accuracies = []

for epoch in (progress := trange(EPOCHS, unit="epoch")):
    model.train()
    optimizer.lr = 0.005 * (1 - epoch / EPOCHS)
    for batch in np.array_split(rng.permutation(training), len(training) // BATCH):
        optimizer.zero_grad()
        loss = nn.cross_entropy(model(images[batch]), labels[batch])
        loss.backward()
        optimizer.step()

    model.eval()
    with no_grad():
        guesses = model(images[held_out]).argmax(axis=1)
    accuracies.append(np.mean(guesses == labels[held_out]))
    progress.set_postfix(loss=f"{loss:.3f}", held_out=f"{accuracies[-1]:.1%}")

print(f"{accuracies[-1]:.1%} of {len(held_out)} held-out images are read correctly.")

figure = Figure(figsize=(9, 3.6), layout="constrained")
left, right = figure.subfigures(1, 2)
axes = left.subplots()
axes.plot(range(1, EPOCHS + 1), 100 * np.array(accuracies), ".-")
axes.set(xlabel="epoch", ylabel="% right", title="Held-out accuracy")
axes.locator_params(integer=True)
right.suptitle("Held-out images, with any mistakes first")
mistakes_first = np.argsort(guesses == labels[held_out], kind="stable")
for axes, i in zip(right.subplots(2, 4).flat, mistakes_first, strict=False):
    axes.imshow(images[held_out[i], 0], cmap="gray_r")
    axes.set(title=f"{labels[held_out[i]]} read as {guesses[i]}", xticks=[], yticks=[])
figure.savefig("digits_cnn.png", dpi=100)
print("Look at digits_cnn.png.")
