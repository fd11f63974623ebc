"""Watch one neuron's backward pass: as steps, as a picture, on a page and as a formula.

It writes study_graph.png, sizes.png and backward.html into the current folder.
Try w = [30.0, 20.0], and read what `why` has to say then.
"""

from tinygrad_edu import Tensor
from tinygrad_edu.study import derive, draw, explain

x = Tensor([[1.0, 2.0], [0.5, -0.25]])
y = Tensor([1.0, 0.0])
w = Tensor([0.5, -0.5], requires_grad=True)
b = Tensor(0.25, requires_grad=True)

h = x @ w + b
p = h.sigmoid()
loss = (y - p).square().sum()

steps = explain(loss)
print(steps, end="\n\n")
print(steps.why(w), end="\n\n")
print(derive(loss, w), end="\n\n")

draw(loss, "study_graph.png")
steps.plot("sizes.png")
steps.save("backward.html")
print("Look at study_graph.png and sizes.png, and open backward.html in a browser.")
