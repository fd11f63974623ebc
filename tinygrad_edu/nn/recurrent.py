"""Cells that take one step of a sequence. Call one in a loop, and pass its state along."""

import numpy as np

from ..core.methods import Operand
from ..core.tensor import Tensor
from .module import Module
from .validation import (
    DType,
    Rng,
    as_tensor,
    generator,
    refuse_lacking,
    uniform,
    whole_number,
    wrong_shape,
)


class _Cell(Module):
    gates = 1  # how many vectors of hidden_size the two matrix products give

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        *,
        rng: Rng = None,
        dtype: DType = np.float64,
        **lacking: object,
    ) -> None:
        refuse_lacking(name := type(self).__name__, **lacking)
        self.input_size = whole_number(name, "input_size", input_size)
        self.hidden_size = whole_number(name, "hidden_size", hidden_size)
        rng, outputs = generator(rng), self.gates * hidden_size
        self.weight_ih = uniform(rng, hidden_size, (outputs, input_size), dtype)
        self.weight_hh = uniform(rng, hidden_size, (outputs, hidden_size), dtype)
        self.bias_ih = uniform(rng, hidden_size, (outputs,), dtype) if bias else None
        self.bias_hh = uniform(rng, hidden_size, (outputs,), dtype) if bias else None

    def _state(self, x: Tensor, given: "Operand | None") -> Tensor:
        """A state that fits x: the one given, or zeros."""
        if x.ndim not in (1, 2) or x.shape[-1] != self.input_size:
            raise wrong_shape(f"one step of input, of shape (N, {self.input_size})", x.shape)
        shape = (*x.shape[:-1], self.hidden_size)
        state = as_tensor(np.zeros(shape, self.weight_hh.dtype) if given is None else given)
        if state.shape != shape:
            raise wrong_shape(f"a state of shape {shape}", state.shape)
        return state

    def _mix(self, x: Tensor, h: Tensor) -> Tensor:
        z = x @ self.weight_ih.T + h @ self.weight_hh.T
        if self.bias_ih is None or self.bias_hh is None:
            return z
        return z + (self.bias_ih + self.bias_hh)


class RNNCell(_Cell):
    """h = tanh(x @ weight_ih.T + bias_ih + h @ weight_hh.T + bias_hh), or the same with relu."""

    _shown = ("nonlinearity",)

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        *,
        rng: Rng = None,
        dtype: DType = np.float64,
        **lacking: object,
    ) -> None:
        if nonlinearity not in ("tanh", "relu"):
            raise ValueError(
                f'RNNCell takes "tanh" or "relu" as nonlinearity, not {nonlinearity!r}'
            )
        super().__init__(input_size, hidden_size, bias, rng=rng, dtype=dtype, **lacking)
        self.nonlinearity = nonlinearity

    def forward(self, input: Operand, hx: "Operand | None" = None) -> Tensor:
        """The next state, from an input of shape (N, input_size) and the last state, or zeros."""
        x = as_tensor(input)
        z = self._mix(x, self._state(x, hx))
        return z.tanh() if self.nonlinearity == "tanh" else z.relu()


class LSTMCell(_Cell):
    """A cell whose memory `c` is only scaled and added to, so its gradient lasts many steps."""

    gates = 4

    def forward(
        self, input: Operand, hx: "tuple[Operand, Operand] | None" = None
    ) -> tuple[Tensor, Tensor]:
        """The next (h, c), from an input of shape (N, input_size) and the last (h, c), or zeros."""
        if hx is not None and not (isinstance(hx, tuple | list) and len(hx) == 2):
            raise TypeError("LSTMCell takes its state as a pair: cell(x, (h, c))")
        x, n = as_tensor(input), self.hidden_size
        h, c = [self._state(x, given) for given in hx or (None, None)]
        z = self._mix(x, h)
        # The input gate, the forget gate, the candidate memory and the output gate.
        i, f, g, o = [z[..., k * n : (k + 1) * n] for k in range(4)]
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        return o.sigmoid() * c.tanh(), c
