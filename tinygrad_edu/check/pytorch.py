"""A PyTorch function or module, posed as a Problem. It is imported only for such a check."""

import operator
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from threading import get_ident
from typing import Any

import numpy as np
import torch

from ..core.origin import describe_site
from ..nested import flatten
from .arguments import (
    argument_names,
    as_floats,
    distinct,
    fresh,
    left_out,
    named_leaves,
    to_vary,
    unused_name,
)
from .culprit import LEAVES_GRAPH, VISITS
from .module_state import replaced
from .options import Options
from .problem import Problem, random_upstream
from .report import Report
from .slope import EPS, Floats

_BOOKKEEPING = frozenset(vars(torch.nn.Module()))  # its tables of parameters, children and hooks


@dataclass
class Recorded:
    """`call()` computes a tensor from `leaves`. `modules` are to run in float64."""

    call: Callable[[], Any]
    leaves: dict[str, torch.Tensor]
    modules: list[torch.nn.Module]
    others: dict[str, Any]
    skipped: Sequence[str]  # the inputs that a user may wrongly suppose to be checked

    def problem(self) -> Problem:
        nodes = self.graph()
        used = {id(getattr(node, "variable", None)) for node in nodes}
        reached = [id(leaf) in used for leaf in self.leaves.values()]
        problem = Problem(
            self._value, self._gradients, self._point(), list(self.leaves), self.others
        )
        problem.in_graph = reached.__getitem__
        # f may cast to float32 inside. A node's inputs are gradients, typed like the op's results.
        dtypes = {x.dtype for node in nodes for x in getattr(node, "_input_metadata", ())}
        problem.claim_eps = max([EPS, *(torch.finfo(d).eps for d in dtypes if d.is_floating_point)])
        return problem

    def derivative(self) -> "Recorded":
        shape = np.shape(self._value(self._point()))
        upstream = torch.tensor(0.75 * random_upstream(shape), requires_grad=True)
        leaves = {**self.leaves, unused_name("upstream", self.leaves): upstream}
        return replace(self, call=lambda: self._pull(upstream, record=True), leaves=leaves)

    def graph(self) -> list[Any]:
        """PyTorch's nodes for one call."""
        with self._at(self._point()):
            return _nodes(self._result())

    def _point(self) -> list[Floats]:
        return [as_floats(leaf, name).astype(np.float64) for name, leaf in self.leaves.items()]

    def _result(self) -> torch.Tensor:
        return _as_one(self.call())

    def _value(self, point: list[Floats]) -> Any:
        with self._at(point):
            return as_floats(self._result(), "the function's result")

    def _gradients(self, upstream: Floats, point: list[Floats]) -> list[Any]:
        with self._at(point):
            return self._pull(torch.tensor(upstream), record=False)

    def _pull(self, upstream: torch.Tensor, record: bool) -> list[Any]:
        """The gradients, by a route that leaves every `.grad` alone."""
        result, leaves = self._result(), list(self.leaves.values())
        if not result.requires_grad:
            return [torch.zeros_like(leaf) for leaf in leaves]
        gradients = torch.autograd.grad(
            result,
            leaves,
            upstream.to(result),
            retain_graph=True,  # a part of it may belong to a captured tensor of the user's
            create_graph=record,
            materialize_grads=True,
        )
        return [gradient.to_dense() for gradient in gradients]

    @contextmanager
    def _at(self, point: list[Floats]) -> Iterator[None]:
        """Hand the arrays of `point` to the leaves, and have all else computed in float64."""
        with undisturbed(self.modules) as undo:
            undo.callback(torch.set_default_dtype, torch.get_default_dtype())
            torch.set_default_dtype(torch.float64)
            values = {p: p.data for module in self.modules for p in module.parameters(False)}
            for leaf, x in zip(self.leaves.values(), point, strict=True):
                values[leaf] = torch.tensor(x, device=leaf.device)
            for tensor, new in values.items():
                undo.callback(setattr, tensor, "data", tensor.data)
                tensor.data = _copy(new, widen=True)
            yield


@contextmanager
def undisturbed(modules: Sequence[torch.nn.Module] = ()) -> Iterator[ExitStack]:
    """Record gradients, then put back the random generator and the state of each module that ran.

    Every call thus draws the same dropout masks. The state of `modules` is widened to float64.
    """
    seen: set[int] = set()
    thread = get_ident()

    def lend(value: Any, widen: bool) -> Any:
        """A stand-in for a module's attribute. A list or dict stays itself, as it may be shared."""
        if isinstance(value, list | dict):
            lend_items(value, widen)
        elif type(value) is tuple:
            items = tuple(lend(item, widen) for item in value)
            return value if all(map(operator.is_, items, value)) else items
        elif isinstance(value, torch.nn.Parameter):
            return value
        return _copy(value, widen)

    def lend_items(store: Any, widen: bool) -> None:
        if id(store) not in seen:
            seen.add(id(store))
            saved = dict(enumerate(store) if isinstance(store, list) else store.items())
            undo.callback(_restore, store, saved)
            for key, value in saved.items():
                if key not in _BOOKKEEPING and (copy := lend(value, widen)) is not value:
                    store[key] = copy

    def lend_state(module: torch.nn.Module, *_: object, widen: bool = False) -> None:
        if get_ident() == thread:
            lend_items(vars(module), widen)
            lend_items(module._buffers, widen)

    with ExitStack() as undo:
        undo.enter_context(torch.inference_mode(False))
        undo.enter_context(torch.enable_grad())
        undo.callback(torch.set_rng_state, torch.get_rng_state())
        # The function may reach a module through a closure or a global, so only a call reveals it.
        undo.enter_context(torch.nn.modules.module.register_module_forward_pre_hook(lend_state))
        for module in modules:
            lend_state(module, widen=True)
        yield undo


def _restore(store: Any, saved: dict[Any, Any]) -> None:
    if isinstance(store, list):
        store[:] = saved.values()
        return
    for name in set(store.keys()) - set(saved):
        del store[name]
    for name, value in saved.items():
        if name not in store or store[name] is not value:
            store[name] = value


def _copy(value: Any, widen: bool) -> Any:
    """A copy that the user's code may write to or draw from. A gradient passes through it."""
    if isinstance(value, torch.Generator):
        return torch.Generator(value.device).set_state(value.get_state())
    if not isinstance(value, torch.Tensor):
        return fresh(value)
    return value.to(
        torch.float64 if widen and value.is_floating_point() else value.dtype, copy=True
    )


def _as_one(result: Any) -> torch.Tensor:
    """Several outputs are checked as one."""
    outputs = [x for x in flatten(result)[0].values() if x is not None] or [result]
    tensors = [
        x if torch.is_tensor(x) else torch.tensor(as_floats(x, "the function's result"))
        for x in outputs
    ]
    return tensors[0] if len(tensors) == 1 else torch.cat([x.reshape(-1) for x in tensors])


def _nodes(end: Any) -> list[Any]:
    """The nodes that lead to a node or a tensor. A leaf gets its node from `clone`."""
    nodes: dict[Any, None] = {}
    stack = [end.clone().grad_fn if torch.is_tensor(end) else end]
    while stack:
        if (node := stack.pop()) is not None and node not in nodes:
            nodes[node] = None
            stack += [parent for parent, _ in node.next_functions]
    return list(nodes)


def pose(f: Callable[..., Any], owner: object, names: list[str], inputs: Sequence[Any]) -> Recorded:
    """`f` as a function of the tensors to check. `owner` is the module that it may belong to."""
    arguments, rebuild = named_leaves(names, inputs)
    modules = {
        name: x for name, x in {"": owner, **arguments}.items() if isinstance(x, torch.nn.Module)
    }
    tensors = {name: x for name, x in arguments.items() if torch.is_tensor(x)}
    if not tensors:
        arrays = {name: x for name, x in arguments.items() if isinstance(x, np.ndarray | list)}
        arguments |= {name: torch.tensor(np.asarray(x)) for name, x in arrays.items()}

    found = [
        (f"{name}.{path}".lstrip("."), parameter)
        for name, module in modules.items()
        for path, parameter in module.named_parameters()
        if parameter.requires_grad
    ]
    varied = [name for name, x in tensors.items() if x.requires_grad]
    if not found:
        default = to_vary(tensors or arguments)
    else:  # a layer's backward must be right for its input too
        inputs_too = "" in modules
        default = [n for n, x in tensors.items() if inputs_too and x.is_floating_point()]
    for name in varied or default:
        x = arguments[name]
        if not (name in varied and x.is_leaf):
            arguments[name] = torch.tensor(
                as_floats(x, name), dtype=torch.float64, requires_grad=True
            )
        found.append((name, arguments[name]))

    def call() -> Any:
        # A parameter is passed as it is, since the function may store it in a module.
        return f(
            *rebuild(
                x if isinstance(x, torch.nn.Parameter) and x.requires_grad else _copy(x, widen=True)
                for x in arguments.values()
            )
        )

    if not inputs and not found:
        with undisturbed():
            used = [node.variable for node in _nodes(_as_one(f())) if hasattr(node, "variable")]
        found = [(f"leaf {i}", leaf) for i, leaf in enumerate(used)]
    leaves = distinct(found)
    others = {name: as_floats(x, name) for name, x in tensors.items() if x.is_floating_point()}
    every = [part for module in modules.values() for part in module.modules()]
    return Recorded(call, leaves, every, others, left_out(arguments))


def explain(report: Report, levels: list[Recorded], options: Options) -> Report:
    """Name the `torch.autograd.Function` that is at fault, by checking each use of one alone."""
    wrong = next(name for name, verdict in report.verdicts.items() if verdict == "wrong")
    for cls, arguments, site in _uses(levels[0], levels[0].leaves.get(wrong)):
        # With its first argument, the context, left out, forward has the inputs' names.
        with_context = cls.setup_context is torch.autograd.Function.setup_context
        names = argument_names(cls.forward, len(arguments), skip=int(with_context))
        function = pose(cls.apply, None, names, arguments)
        for _ in levels[1:]:
            function = function.derivative()
        alone = options.judge(function.problem())
        verdicts = [alone.verdicts.get(name) for name in names]
        if "wrong" not in verdicts:
            continue
        blame = f"The backward of {cls.__name__} is wrong"
        report = replace(report, op=cls.__name__, site=site)
        if len(levels) > 1:
            return replace(report, diagnosis=(f"{blame}.", LEAVES_GRAPH))
        argument = verdicts.index("wrong")
        notes = (f"{blame} for argument {argument}.", *alone.diagnosis)
        return replace(report, diagnosis=notes, argument=argument)
    note = (
        "No torch.autograd.Function was found wrong on its own. Look for a cut graph (.detach(), "
        ".data, .item(), torch.tensor(x), no_grad()), a hook, or a point on a kink."
    )
    return replace(report, diagnosis=(*report.diagnosis, note))


def _uses(function: Recorded, leaf: torch.Tensor | None) -> list[tuple[Any, list[Any], str]]:
    """Each call of a Function between a leaf and the result: its class, arguments and line."""
    calls: dict[Any, tuple[Any, list[Any], str]] = {}  # by node
    visits: Counter[tuple[str, str]] = Counter()
    # `Function.apply` may have been bound long ago, but it looks up its base's at every call.
    base: Any = torch.autograd.Function.__base__
    thread = get_ident()

    def watched(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
        if get_ident() != thread:
            return super(base, cls).apply(*args, **kwargs)
        copies = [
            x.detach().clone().requires_grad_(x.requires_grad) if torch.is_tensor(x) else x
            for x in args
        ]
        result = super(base, cls).apply(*args, **kwargs)
        lines = (
            (frame.f_code.co_filename, line)
            for frame, line in traceback.walk_stack(sys._getframe())
            if frame.f_globals.get("__name__", "").split(".")[0] not in ("torch", "tinygrad_edu")
        )
        site = describe_site(next(lines, None))
        for out in flatten(result)[0].values():
            if hasattr(getattr(out, "grad_fn", None), "_forward_cls") and not kwargs:
                calls[out.grad_fn] = cls, copies, site
        return result

    with replaced(base, "apply", classmethod(watched)):
        nodes = set(function.graph())
    uses = []
    for node, (cls, arguments, site) in calls.items():
        if node in nodes and visits[cls.__name__, site] < VISITS:
            sources = (getattr(x, "variable", None) for x in _nodes(node))
            if leaf is None or any(x is leaf for x in sources):
                visits[cls.__name__, site] += 1
                uses.append((cls, arguments, site))
    return uses
