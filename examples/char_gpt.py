"""A small GPT that learns a text one character at a time, and then writes more of it.

python examples/char_gpt.py [FILE]    a UTF-8 text; by default, this project's guide

It writes char_gpt.png into the current folder. Try more steps, or a longer context.
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from tqdm import trange

from tinygrad_edu import nn, no_grad, optim

CONTEXT, WIDTH, HEADS, BLOCKS, BATCH, STEPS = 32, 64, 4, 2, 16, 1500
rng = np.random.default_rng(0)
options = {"rng": rng, "dtype": np.float32}

files = sys.argv[1:] or sorted((Path(__file__).parents[1] / "docs" / "guide").glob("*.md"))
try:
    text = "".join(Path(file).read_text(encoding="utf-8-sig") for file in files)
except OSError as error:
    sys.exit(f"Cannot read {error.filename}: {error.strerror}.")
except UnicodeDecodeError:
    sys.exit("The text is not in UTF-8. Save it in that encoding.")
if len(text) < 2000:
    sys.exit(f"The text has {len(text)} characters, and needs at least 2000.")
text = text[:2_000_000]  # more than training gets through
alphabet, codes = np.unique(list(text), return_inverse=True)
training, held_out = np.split(codes, [len(codes) * 9 // 10])
# With more than about 25 passes over a text, the model learns it by heart and predicts worse.
steps = min(STEPS, 25 * len(training) // (BATCH * CONTEXT))


class Block(nn.Module):
    """Attention moves information between positions, and the MLP works on each alone."""

    def __init__(self):
        self.norm1 = nn.LayerNorm(WIDTH, dtype=np.float32)
        self.query, self.key, self.value, self.merge = [
            nn.Linear(WIDTH, WIDTH, **options) for _ in range(4)
        ]
        self.norm2 = nn.LayerNorm(WIDTH, dtype=np.float32)
        self.mlp = nn.Sequential(
            nn.Linear(WIDTH, 4 * WIDTH, **options),
            nn.GELU("tanh"),
            nn.Linear(4 * WIDTH, WIDTH, **options),
        )

    def forward(self, x):
        h = self.norm1(x)
        q, k, v = [
            layer(h).reshape(*x.shape[:2], HEADS, -1).swapaxes(1, 2)  # (batch, head, position, -1)
            for layer in (self.query, self.key, self.value)
        ]
        heads = nn.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.merge(heads.swapaxes(1, 2).reshape(x.shape))
        return x + self.mlp(self.norm2(x))


class GPT(nn.Module):
    def __init__(self):
        self.characters = nn.Embedding(len(alphabet), WIDTH, **options)
        self.positions = nn.Embedding(CONTEXT, WIDTH, **options)
        self.blocks = nn.Sequential(*[Block() for _ in range(BLOCKS)])
        self.norm = nn.LayerNorm(WIDTH, dtype=np.float32)
        self.head = nn.Linear(WIDTH, len(alphabet), **options)

    def forward(self, codes):
        """At each position, a logit for each character that may come next."""
        x = self.characters(codes) + self.positions(np.arange(codes.shape[1]))
        return self.head(self.norm(self.blocks(x)))


def loss_on(codes, starts):
    passages = codes[starts[:, None] + np.arange(CONTEXT + 1)]
    logits = model(passages[:, :-1])
    return nn.cross_entropy(logits.reshape(-1, len(alphabet)), passages[:, 1:].ravel())


# The bigram model knows only the last character: it counts what followed each in the training text.
counts = np.full((len(alphabet), len(alphabet)), 0.05)
np.add.at(counts, (training[:-1], training[1:]), 1)
held_out = held_out[: 200 * CONTEXT + 1]
bigram = -np.log(counts / counts.sum(1, keepdims=True))[held_out[:-1], held_out[1:]].mean()

model = GPT()
optimizer = optim.AdamW(model.parameters(), weight_decay=0.3)
training_losses, held_out_losses = [], {}

for step in (progress := trange(1, steps + 1, unit="step")):
    optimizer.lr = 0.005 * (1 - step / steps)
    optimizer.zero_grad()
    loss = loss_on(training, rng.integers(len(training) - CONTEXT, size=BATCH))
    loss.backward()
    optim.clip_grad_norm_(optimizer.params, 1.0)
    optimizer.step()
    training_losses.append(loss.item())
    if (steps - step) % (steps // 10) == 0:
        with no_grad():
            starts = np.arange(0, len(held_out) - CONTEXT, CONTEXT)
            held_out_losses[step] = gpt = loss_on(held_out, starts).item()
        progress.set_postfix(held_out=f"{gpt:.2f}", bigram=f"{bigram:.2f}")

print(f"Loss per character on held-out text: GPT {gpt:.2f}, bigram {bigram:.2f}. A sample:\n")
sample = list(training[:CONTEXT])
with no_grad():
    for _ in range(300):
        logits = model(np.array([sample[-CONTEXT:]]))[0, -1].astype(np.float64)
        sample.append(rng.choice(len(alphabet), p=(logits / 0.7).softmax().numpy()))
sys.stdout.reconfigure(errors="replace")  # the text may have characters that the console lacks
print("".join(alphabet[sample[CONTEXT:]]))

figure = Figure(figsize=(6.4, 3.8), layout="constrained")
axes = figure.subplots()
axes.plot(training_losses, color="0.75", linewidth=0.7, label="GPT, training batches")
axes.plot(list(held_out_losses), list(held_out_losses.values()), "o-", label="GPT, held out")
axes.axhline(bigram, color="#D55E00", linestyle="--", label="bigram, held out")
axes.set(xlabel="step", ylabel="loss per character (nats)", title="A GPT against a bigram model")
axes.legend()
figure.savefig("char_gpt.png", dpi=100)
print("\nLook at char_gpt.png.")
