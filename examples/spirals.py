"""Three spirals: a softmax classifier whose hidden layer bends the boundaries between classes.

It writes spirals.png into the current folder.
Try model = nn.Linear(2, 3), whose boundaries are straight, or nn.ReLU() in place of nn.Tanh().
"""

import numpy as np
from matplotlib.figure import Figure

from tinygrad_edu import nn, no_grad, optim

rng = np.random.default_rng(0)


def spirals(count):
    """Points on three arms, a third of a turn apart, and the arm that each belongs to."""
    arm = rng.integers(3, size=count)
    radius = rng.uniform(0.1, 1, count)
    angle = 2 * np.pi * arm / 3 + 6 * radius + rng.normal(0, 0.25, count)
    return np.column_stack([radius * np.cos(angle), radius * np.sin(angle)]), arm


def predict(points):
    with no_grad():
        return model(points).argmax(axis=-1)  # the largest logit has the largest probability


x, labels = spirals(300)
x_test, labels_test = spirals(1_000)
model = nn.Sequential(nn.Linear(2, 32, rng=rng), nn.Tanh(), nn.Linear(32, 3, rng=rng))
optimizer = optim.Adam(model.parameters(), lr=0.03)

for step in range(1, 501):
    optimizer.zero_grad()
    loss = nn.cross_entropy(model(x), labels)  # it applies the softmax, so the model does not
    loss.backward()
    optimizer.step()
    if step % 100 == 0:
        accuracy = np.mean(predict(x_test) == labels_test)
        print(f"step {step}  training loss {loss:.3f}  test accuracy {accuracy:.3f}")

# The decision regions: classify every point of a fine grid.
ticks = np.linspace(-1.1, 1.1, 400)
regions = predict(np.stack(np.meshgrid(ticks, ticks), axis=-1))

figure = Figure(figsize=(5.6, 5.6), layout="constrained")
axes = figure.subplots()
for arm, (colour, marker) in enumerate([("#0072B2", "o"), ("#D55E00", "^"), ("#009E73", "s")]):
    axes.contourf(ticks, ticks, regions == arm, [0.5, 1.5], colors=colour, alpha=0.2)
    axes.scatter(*x[labels == arm].T, s=14, c=colour, marker=marker, label=f"class {arm}")
axes.set(xlabel="x[0]", ylabel="x[1]", title="Training points and decision regions")
axes.locator_params(nbins=5)
figure.legend(loc="outside lower center", ncols=3, frameon=False)
figure.savefig("spirals.png", dpi=100)
print("Look at spirals.png.")
