"""A character-level language model that invents words, written with everyday PyTorch habits:
an embedding table, minibatches, and updates by hand.

The model follows Bengio et al., "A Neural Probabilistic Language Model" (2003).
Try your own words, a longer context or a wider layer.
"""

import numpy as np

from tinygrad_edu import Tensor, nn, no_grad

TEXT = """
alder apple aspen badger barley basil beaver beech berry birch bramble briar cedar cherry clover
condor coral crane daisy elder falcon fennel fern ferret finch ginger hare hazel heather heron
holly juniper kestrel larch lark laurel lemon lily linden linnet mallow maple marten melon merlin
mint myrtle nettle olive orchid osprey otter pansy parrot pear pepper pine plover poplar poppy
raven reed robin rose rowan sage salmon sorrel sparrow spruce starling swallow tansy teal thistle
thrush tulip violet walnut weasel willow wren yarrow
"""
CONTEXT, EMBEDDING, HIDDEN, BATCH, STEPS = 3, 8, 64, 32, 1_500

words = TEXT.split()
letters = [".", *sorted(set("".join(words)))]  # "." comes before and after each word
contexts, targets = [], []
for word in words:
    codes = [0] * CONTEXT + [letters.index(letter) for letter in word] + [0]
    for i in range(len(word) + 1):
        contexts.append(codes[i : i + CONTEXT])
        targets.append(codes[i + CONTEXT])
X, Y = np.array(contexts), np.array(targets)

rng = np.random.default_rng(0)
C = Tensor(rng.normal(size=(len(letters), EMBEDDING)))
W1 = Tensor(rng.normal(size=(CONTEXT * EMBEDDING, HIDDEN)) / np.sqrt(CONTEXT * EMBEDDING))
b1 = Tensor(np.zeros(HIDDEN))
W2 = Tensor(rng.normal(size=(HIDDEN, len(letters))) * 0.01)
b2 = Tensor(np.zeros(len(letters)))
parameters = [C, W1, b1, W2, b2]
for p in parameters:
    p.requires_grad = True


def forward(contexts):
    embedded = C[contexts]  # (rows, CONTEXT, EMBEDDING); a letter used twice gets both gradients
    hidden = (embedded.reshape(len(contexts), -1) @ W1 + b1).tanh()
    return hidden @ W2 + b2


for step in range(STEPS + 1):
    if step % 300 == 0:
        with no_grad():
            print(f"step {step:4}  loss {nn.cross_entropy(forward(X), Y).item():.3f}")
    batch = rng.integers(len(X), size=BATCH)
    loss = nn.cross_entropy(forward(X[batch]), Y[batch])
    for p in parameters:
        p.grad = None
    loss.backward()
    lr = 0.1 if step < 0.8 * STEPS else 0.01
    for p in parameters:
        p.data -= lr * p.grad


@no_grad()
def invent():
    codes = [0] * CONTEXT
    while True:
        probabilities = forward(np.array([codes[-CONTEXT:]])).softmax(axis=1).numpy()[0]
        codes.append(rng.choice(len(letters), p=probabilities))
        if codes[-1] == 0:
            return "".join(letters[code] for code in codes).strip(".")


print("invented:", *(invent() for _ in range(10)))
