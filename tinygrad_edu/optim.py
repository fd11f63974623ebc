"""Optimizers, with PyTorch's argument names and maths."""

import copy
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from .core.buffer import assign, values_of, writable
from .core.functions import norm
from .core.hints import Absent, GradientError, describe
from .core.tensor import Tensor
from .joined import Joined, State, join
from .ops.op import Array
from .ops.predicates import is_finite

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "clip_grad_norm_"]


class Optimizer:
    """Subclasses say what state a parameter starts with, and how one step changes both."""

    settings: tuple[str, ...] = ("lr",)  # the attributes that state_dict saves
    _joined: Joined | None = None  # holds the state of the small parameters between steps

    def __init__(self, params: Iterable[Tensor], lr: float) -> None:
        if isinstance(params, Tensor):
            raise TypeError("an optimizer takes a list of tensors; write [w]")
        given = list(params)
        if not given:
            raise ValueError("there are no parameters; create them with requires_grad=True")
        for p in given:
            if not isinstance(p, Tensor):
                raise TypeError(f"pass Tensors, such as model.parameters(), not {type(p).__name__}")
            if not p.is_leaf:
                raise ValueError(
                    f"{describe(p)} is not a leaf, so it gets no .grad. Do the arithmetic first: "
                    "Tensor(values * 0.1, requires_grad=True)."
                )
        self.params = list(dict.fromkeys(given))  # a shared parameter takes one step, not two
        self.lr = lr
        self.state = [self.initial_state(p) for p in self.params]

    @property
    def lr(self) -> float:
        """The learning rate, which may be set at any time."""
        return self._lr

    @lr.setter
    def lr(self, lr: float) -> None:
        self._lr = _setting("lr", lr)

    @property
    def state(self) -> list[State]:
        """What the optimizer remembers of each parameter."""
        self._separate()
        return self._state

    @state.setter
    def state(self, state: list[State]) -> None:
        self._state, self._joined = state, None

    param_groups = Absent("param_groups", "opt.lr = rate, and an optimizer for each group")

    def initial_state(self, p: Tensor) -> State:
        """What to remember of a parameter before its first step."""
        return {}

    def update(self, value: Array, grad: Array, state: State) -> tuple[Array, State]:
        """A parameter's next value and state, computed without changing the present ones."""
        raise NotImplementedError

    def zero_grad(self) -> None:
        """Set the `.grad` of each parameter to None."""
        for p in self.params:
            p._grad = None

    @np.errstate(all="ignore")
    def step(self) -> None:
        """Update every parameter that has a gradient or, on an error, none."""
        together = self._update_joined()
        updates = []
        for i, p in enumerate(self.params):
            if p._grad is not None and not (self._joined and i in self._joined.places):
                value, state = self.update(values_of(p), p._grad, self._state[i])
                if not self._is_sound(value, state):
                    raise _bad_step(p)
                updates.append((i, value, state))
        if self._joined and together:
            self._joined.store(*together)
        for i, value, state in updates:
            assign(self.params[i], value)
            self._state[i] = state

    def _update_joined(self) -> tuple[Array, State] | None:
        """The update of the small parameters as one vector, if they can take it that way."""
        vectors = self._joined and self._joined.vectors()
        if not vectors and self._can_join():
            moving = [type(p._grad) is np.ndarray for p in self.params]
            self._joined = join(self.params, self.state, moving)
            vectors = self._joined and self._joined.vectors()
        if self._joined and vectors:
            value, state = self.update(*vectors, self._joined.state)
            if self._is_sound(value, state):
                return value, state
        self._separate()  # to find which of them is at fault
        return None

    def _can_join(self) -> bool:
        """Your own `update` may look at a parameter's shape or norm, so it gets one at a time."""
        return type(self) in (SGD, Adam, AdamW) and "update" not in vars(self)

    def _separate(self) -> None:
        if self._joined:
            self._joined.separate(self._state)
            self._joined = None

    def _is_sound(self, value: Array, state: State) -> bool:
        return is_finite(value) and all(map(is_finite, self.may_overflow(state)))

    def may_overflow(self, state: State) -> Iterable[Array]:
        """The state that can become infinite while the parameter stays finite."""
        return state.values()

    def state_dict(self) -> dict[str, Any]:
        """A copy of the settings and of each parameter's state."""
        settings = {name: getattr(self, name) for name in self.settings}
        return copy.deepcopy({"settings": settings, "state": self.state})

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """Take what `state_dict` gave: all of it or, on an error, none."""
        if set(saved.get("settings", ())) != set(self.settings):
            raise ValueError(f"this is not a state_dict of {type(self).__name__}")
        if len(saved["state"]) != len(self.params):
            raise ValueError(f"{len(saved['state'])} parameters were saved, not {len(self.params)}")
        loaded = []
        for p, state in zip(self.params, saved["state"], strict=True):
            fresh = self.initial_state(p)
            if _layout(state) != _layout(fresh):
                raise ValueError(f"{describe(p)} needs {_layout(fresh)}, not {_layout(state)}")
            loaded.append({key: _like(value, state[key]) for key, value in fresh.items()})
        checked = copy.copy(self)
        for name in self.settings:
            setattr(checked, name, saved["settings"][name])
        vars(self).update(vars(checked))
        self.state = loaded

    def __getstate__(self) -> dict[str, Any]:
        others = {key: x for key, x in vars(self).items() if key not in ("_state", "_joined")}
        return {**others, "state": self.state}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        vars(self).update(saved)
        self.state = vars(self).pop("state")


class SGD(Optimizer):
    """Step against the gradient or, with momentum, against a fading sum of past gradients."""

    settings = ("lr", "momentum", "weight_decay", "nesterov")

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 1e-3,
        momentum: float = 0.0,
        *,
        weight_decay: float = 0.0,
        nesterov: bool = False,
    ) -> None:
        self.momentum = _setting("momentum", momentum)
        self.weight_decay = _setting("weight_decay", weight_decay)
        self.nesterov = nesterov
        super().__init__(params, lr)

    def initial_state(self, p: Tensor) -> State:
        """At rest."""
        return {"velocity": np.zeros(p.shape, p.dtype)}

    def update(self, value: Array, grad: Array, state: State) -> tuple[Array, State]:
        """value - lr * grad, with the velocity in place of grad if there is momentum."""
        if self.weight_decay:
            grad = grad + self.weight_decay * value
        if self.momentum:
            velocity = self.momentum * state["velocity"] + grad
            grad = grad + self.momentum * velocity if self.nesterov else velocity
            state = {"velocity": velocity}
        return value - self.lr * grad, state

    def may_overflow(self, state: State) -> Iterable[Array]:
        """Nothing: an infinite velocity makes the parameter infinite too."""
        return ()


class Adam(Optimizer):
    """Step against the mean gradient, in units of the gradient's root mean square."""

    settings = ("lr", "betas", "eps", "weight_decay")

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        beta1, beta2 = betas
        self.betas = _setting("betas[0]", beta1, below=1), _setting("betas[1]", beta2, below=1)
        self.eps = _setting("eps", eps)
        self.weight_decay = _setting("weight_decay", weight_decay)
        super().__init__(params, lr)

    def initial_state(self, p: Tensor) -> State:
        """No steps taken, and both running averages at 0."""
        return {"step": 0, "m": np.zeros(p.shape, p.dtype), "v": np.zeros(p.shape, p.dtype)}

    def decay(self, value: Array, grad: Array) -> tuple[Array, Array]:
        """The value and the gradient after weight decay, which here adds to the gradient."""
        return value, grad + self.weight_decay * value

    def update(self, value: Array, grad: Array, state: State) -> tuple[Array, State]:
        """Algorithm 1 of Kingma and Ba (2015), "Adam: A Method for Stochastic Optimization"."""
        if self.weight_decay:
            value, grad = self.decay(value, grad)
        beta1, beta2 = self.betas
        step = state["step"] + 1
        m = beta1 * state["m"] + (1 - beta1) * grad
        v = beta2 * state["v"] + (1 - beta2) * grad * grad
        # m and v start at 0, so they are too small by 1 - beta**step. The paper's
        # lr * (m / c1) / (sqrt(v / c2) + eps) is arranged here to correct scalars, not arrays.
        c1, root_c2 = 1 - beta1**step, (1 - beta2**step) ** 0.5
        value = value - self.lr * root_c2 / c1 * m / (np.sqrt(v) + self.eps * root_c2)
        return value, {"step": step, "m": m, "v": v}

    def may_overflow(self, state: State) -> Iterable[Array]:
        """v, which is a square and is divided by."""
        return (state["v"],)


class AdamW(Adam):
    """Adam whose weight decay shrinks the weights directly, and stays out of m and v."""

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay)

    def decay(self, value: Array, grad: Array) -> tuple[Array, Array]:
        """The value and the gradient after weight decay, which here shrinks the value."""
        return value * (1 - self.lr * self.weight_decay), grad


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor], max_norm: float, norm_type: float = 2.0
) -> float:
    """Scale all the gradients alike, so that as one vector they are no longer than `max_norm`.

    It returns the length that they had. If that is not finite, it raises and changes nothing.
    """
    if not max_norm >= 0 or not norm_type > 0:
        raise ValueError(f"max_norm and norm_type must be positive, not {max_norm} and {norm_type}")
    given = [parameters] if isinstance(parameters, Tensor) else dict.fromkeys(parameters)
    params = [p for p in given if p._grad is not None and p.size]
    if not params:
        return 0.0
    grads = np.concatenate([p._grad.reshape(-1) for p in params])
    if norm_type == 2:
        length = norm(grads)
    elif norm_type == math.inf:
        length = np.abs(grads).max()
    else:
        length = (np.abs(grads).astype(np.float64) ** norm_type).sum() ** (1 / norm_type)
    if not is_finite(length):
        raise GradientError(
            "the gradients cannot be clipped, as their length is not finite. "
            "tinygrad_edu.study.explain(loss) shows where from."
        )
    factor = np.minimum(max_norm / (length + 1e-6), 1.0)  # the 1e-6 is PyTorch's
    for p in params:
        p._grad = writable(p._grad * factor, p.dtype)
    return length.item()  # type: ignore[no-any-return]


def _setting(name: str, value: float, below: float = math.inf) -> float:
    if not 0 <= value < below:
        raise ValueError(f"{name} must be at least 0 and below {below}, not {value}")
    number: float = np.add(value, 0.0).item()  # a NumPy float64 would widen float32 parameters
    return number


def _layout(state: State) -> dict[str, tuple[int, ...]]:
    return {key: np.shape(value) for key, value in state.items()}


def _like(model: Array, value: Array) -> Array:
    return np.array(value, model.dtype) if isinstance(model, np.ndarray) else type(model)(value)


def _bad_step(p: Tensor) -> GradientError:
    if not is_finite(p.grad):
        cause = "its gradient is not finite. tinygrad_edu.study.explain(loss) shows where from"
    elif not is_finite(values_of(p)):
        cause = "it is not finite itself. Start it from finite values"
    elif p.dtype == np.float16:
        cause = "float16 cannot hold the step's small and large numbers. Use float32"
    else:
        cause = (
            f"the step overflows, with a gradient of up to {np.abs(p.grad).max():g}. "
            "Scale the inputs or the loss down, or lower the learning rate"
        )
    return GradientError(f"no step was taken, because of {describe(p)}: {cause}.")
