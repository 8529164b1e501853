"""From an snnTorch model to the graph of one of its steps.

The model is run for a few steps while a `Recorder` follows its tensors. What a neuron takes at its last
call gives its edges, with a delay for each value that comes from an earlier step. Every other call has to
agree. See `torch_graph` for the result.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from neurodyn_exporters.errors import ExportError
from neurodyn_exporters.network import INPUT, Edge
from neurodyn_exporters.ops import Shape
from neurodyn_exporters.torch_convention import Convention, with_batch
from neurodyn_exporters.torch_graph import Graph, Kind, Operation, Returned, TracedNode, evaluate
from neurodyn_exporters.torch_recorder import Recorder, located
from neurodyn_exporters.torch_sandbox import sandbox, shadow_copy, tensors_in
from neurodyn_exporters.torch_signals import Expression, Leaf, NoMapping, summed

Edges = tuple[Edge, ...]
_KINDS: dict[str, Kind] = {"spk": "neuron", "mem": "membrane", "syn": "current"}
_RESULT = "the model's result"


def trace(model: nn.Module, x: Tensor, convention: Convention) -> Graph:
    """The graph of `model` in its current train or eval mode, with every tensor that it returns.

    `x` is (time, batch, ...), and `convention` comes from `convention_for(model, x)`. The graph refers to
    the model's own modules, parameters and buffers. The model and the global RNG are left as they were.
    The recurrence of an RLeaky or RSynaptic stays inside its neuron node, as `module.recurrent`.

    Raises:
        ExportError: Something that reaches a result has no mapping.
    """
    shadow = shadow_copy(model)
    live = {id(copy): own for copy, own in zip(shadow.modules(), model.modules(), strict=True)}
    buffers = dict(model.named_buffers(remove_duplicate=False))
    copies = dict(shadow.named_buffers())
    own = {id(copy): buffers[name] for name, copy in copies.items()}
    graph = _Tracer(shadow, x, convention, for_export=False).graph()

    def relinked(operation: Operation) -> Operation:
        arguments = {name: own.get(id(value), value) for name, value in operation.arguments.items()}
        return replace(operation, arguments=arguments, module=live.get(id(operation.module)))

    return replace(graph, nodes=tuple(replace(n, operation=relinked(n.operation)) for n in graph.nodes))


def trace_first_result(copy: nn.Module, x: Tensor, convention: Convention) -> Graph:
    """As `trace`, for a private copy: `returns` is one `Returned`, and every recurrence is made of nodes."""
    return _Tracer(copy, x, convention, for_export=True).graph()


def _traced_input(x: Tensor, convention: Convention) -> Tensor:
    """Few samples, and enough steps to fill any delay line that the model keeps."""
    kept = len(tree_leaves([convention.arguments, [a.at_rest for a in convention.attributes]]))
    kept += len(convention.feedback.sources) if convention.feedback else 0
    steps = max(len(x), 2) if convention.follows_input else convention.steps or 4 + kept
    return with_batch(x.detach(), convention.fixed_batch or 2)[torch.arange(steps) % len(x)]


class _Tracer:
    def __init__(self, model: nn.Module, x: Tensor, convention: Convention, *, for_export: bool) -> None:
        self.for_export = for_export
        with torch.inference_mode(False), torch.enable_grad():
            self.recorder = Recorder(model, convention, _traced_input(x, convention))
            self.results = self.recorder.run()
        self.steps = len(self.recorder.x)
        self.nodes: dict[str, TracedNode] = {}
        self._taken = {INPUT, *(self.recorder.names[neuron] for neuron in self.recorder.logs)}
        self._names: dict[Any, str] = {}
        self._resolved: dict[tuple[Expression, int, bool], Edges] = {}
        self._waiting: list[nn.Module] = []

    @torch.no_grad()
    def graph(self) -> Graph:
        try:
            with sandbox(self.recorder.model):
                returns = self._returns()
                while self._waiting:
                    self._connect(self._waiting.pop())
        except NoMapping as reason:
            raise ExportError(str(located(reason, _RESULT))) from None
        nodes = self._in_update_order([r.node for r in tree_leaves(returns) if isinstance(r, Returned)])
        return Graph(nodes, returns, self.recorder.convention, self.recorder.cuts_gradients)

    def _node(self, operation: Operation, inputs: Edges, shape: Shape) -> str:
        if (operation, inputs) not in self._names:
            name = self._names[operation, inputs] = self._free_name(operation.name)
            self.nodes[name] = TracedNode(name, operation, inputs, shape, self.recorder.is_hoisted(operation))
        return self._names[operation, inputs]

    def _free_name(self, wanted: str) -> str:
        name, count = wanted, 1
        while name in self._taken:
            count += 1
            name = f"{wanted}_{count}"
        self._taken.add(name)
        return name

    def _state_node(self, leaf: Leaf, shape: Shape) -> str:
        if leaf.neuron is None:
            return INPUT
        if leaf not in self._names:
            name = self.recorder.names[leaf.neuron]
            inputs: Edges = ()
            if leaf.slot == "spk":
                self._waiting.append(leaf.neuron)
            else:
                inputs = (Edge(self._state_node(Leaf(leaf.neuron, "spk"), shape)),)
                name = self._free_name(f"{name}.{leaf.slot}")
            self.nodes[name] = TracedNode(
                name, Operation(_KINDS[leaf.slot], name, module=leaf.neuron), inputs, shape
            )
            self._names[leaf] = name
        return self._names[leaf]

    def _edges(self, expression: Expression, step: int, *, late: bool = False) -> Edges:
        """`expression` as seen from `step`. Delays sit at its sources or, if `late`, after its operations."""
        if (key := (expression, step, late)) in self._resolved:
            return self._resolved[key]
        delay_steps = step - expression.steps[1] if expression.steps else 0
        if delay_steps < 0:
            raise NoMapping(
                "it reads a later step, as if it came after the time loop; call each neuron once per step"
            )
        if expression.leaf:
            edges: Edges = (Edge(self._state_node(expression.leaf, expression.shape), delay_steps),)
        elif expression.operation:
            after = delay_steps if late else 0
            inputs = self._edges(expression.terms[0], step - after, late=late)
            edges = (Edge(self._node(expression.operation, inputs, expression.shape), after),)
        else:
            edges = tuple(edge for term in expression.terms for edge in self._edges(term, step, late=late))
        self._resolved[key] = edges
        return edges

    def _steady(
        self, by_step: Sequence[Expression | NoMapping | None], values: Sequence[Tensor] = ()
    ) -> Edges:
        """The edges that give each step's expression. `values` vouch for the steps before a delay is over."""
        if reasons := [item for item in by_step if isinstance(item, NoMapping)]:
            raise reasons[0]
        last = by_step[-1]
        if not isinstance(last, Expression):
            raise NoMapping("it does not depend on the input; feed it a signal")
        start = self.steps - 1 - last.steps[0] if values and last.steps else 0
        for late in (False, True) if start < max(self.steps - 1, 2) else ():
            edges = self._edges(last, self.steps - 1, late=late)
            steady = (
                isinstance(item, Expression) and sorted(self._edges(item, step, late=late)) == sorted(edges)
                for step, item in enumerate(by_step[start:], start)
            )
            if all(steady) and self._gives(edges, values[:start]):
                return edges
        raise NoMapping(
            "what it takes changes from step to step, as with per-step weights, a filter over time, a start "
            "other than zero, or a neuron shared between two layers; do the same at every step, and keep "
            'analog state in Leaky(reset_mechanism="none")'
        )

    def _gives(self, edges: Edges, values: Sequence[Tensor]) -> bool:
        if not values:
            return True
        known = {INPUT: self.recorder.x[: len(values)]}
        for leaf, name in self._names.items():
            if isinstance(leaf, Leaf):
                states = self.recorder.logs[leaf.neuron].states[: len(values)]
                known[name] = torch.stack([state[leaf.slot] for state in states])
        found = evaluate(self.nodes, edges, known)
        return all(
            torch.allclose(a, b.to(a), rtol=1e-4, atol=1e-5) for a, b in zip(found, values, strict=True)
        )

    def _connect(self, neuron: nn.Module) -> None:
        log, name = self.recorder.logs[neuron], self.recorder.names[neuron]
        if self.for_export:
            self.recorder.open_recurrence(neuron)
        try:
            if log.problem:
                raise NoMapping(log.problem)
            if len(log.inputs) != self.steps:
                raise NoMapping(
                    f"it is called {len(log.inputs)} times in {self.steps} steps, as if shared between two "
                    "layers; give each layer a neuron module of its own, and call it once per step"
                )
            inputs = self._steady(log.inputs, log.input_values)
        except NoMapping as reason:
            raise located(reason, self.recorder.describe(neuron)) from None
        feedback = self._edges(log.feedback, self.steps) if log.feedback else ()
        self.nodes[name] = replace(self.nodes[name], inputs=inputs + feedback)

    def _in_update_order(self, outputs: list[str]) -> tuple[TracedNode, ...]:
        used, waiting = {INPUT}, list(outputs)
        while waiting:
            if (name := waiting.pop()) not in used:
                used.add(name)
                waiting += [edge.source for edge in self.nodes[name].inputs]
        needs = {
            name: [edge.source for edge in node.inputs if not edge.delay_steps]
            for name, node in self.nodes.items()
            if name in used
        }
        try:
            return tuple(
                self.nodes[name] for name in TopologicalSorter(needs).static_order() if name != INPUT
            )
        except CycleError as cycle:
            raise ExportError(f"layers {cycle.args[1]} feed each other within one step; delay one") from None

    def _returns(self) -> Any:
        leaves, structure = tree_flatten(self.results[-1], is_leaf=self._is_list_of_steps)
        places = [place for place, leaf in enumerate(leaves) if tensors_in(leaf)]
        if not places:
            raise NoMapping(
                "it holds no tensor; return the spikes or the membrane, alone or first in a tuple"
            )
        for count, place in enumerate(places):
            if self.recorder.convention.steps is None:
                leaves[place] = self._per_step([tensors_in(result)[count] for result in self.results], "step")
            elif isinstance(leaves[place], Tensor):
                leaves[place] = self._over_time(leaves[place])
            else:
                leaves[place] = self._per_step(leaves[place], "list")
            if self.for_export:
                return leaves[place]
        return tree_unflatten(leaves, structure)

    def _is_list_of_steps(self, value: Any) -> bool:
        if (
            self.recorder.convention.steps is None
            or not isinstance(value, list | tuple)
            or len(value) != self.steps
        ):
            return False
        ends = [
            self.recorder.expression_of(v, "") if isinstance(v, Tensor) else None
            for v in (value[0], value[-1])
        ]
        return [end.steps[1:] if isinstance(end, Expression) else () for end in ends] == [
            (0,),
            (self.steps - 1,),
        ]

    def _per_step(self, tensors: Sequence[Tensor], over_time: Literal["step", "list"]) -> Returned:
        edges = self._steady([self.recorder.expression_of(tensor, _RESULT) for tensor in tensors], tensors)
        return Returned(self._one_node(edges, tuple(tensors[-1].shape[1:])), over_time)

    def _one_node(self, edges: Edges, shape: Shape) -> str:
        if len(edges) == 1 and edges[0].source != INPUT and not edges[0].delay_steps:
            return edges[0].source
        return self._node(Operation("sum", "output"), edges, shape)

    def _over_time(self, tensor: Tensor) -> Returned:
        """A result of a model with its own loop."""
        signals = self.recorder.signals
        if signals.get(tensor) is None:
            raise NoMapping("it does not depend on the input; return the spikes or the membrane")
        rows = signals.rows(tensor)
        for time_axis in (axis for axis in rows.axes if tensor.shape[axis] == self.steps):
            frames = signals.codes(tensor).unbind(time_axis)
            if (by_step := self._as_steps(frames)) is not None:
                return Returned(self._one_node(self._steady(by_step), by_step[0].shape), "stack", time_axis)
        expression = signals.expression(tensor)
        if expression.steps == (self.steps - 1,) * 2:
            return Returned(self._one_node(self._edges(expression, self.steps - 1), expression.shape), "last")
        edges, readout = self._reduced(expression)
        return Returned(self._one_node(edges, expression.shape), readout)

    def _as_steps(self, frames: Sequence[Tensor]) -> list[Expression] | None:
        """The expression of each frame of codes, if the frames are the steps."""
        signals, found = self.recorder.signals, []
        for step, codes in enumerate(frames):
            signals.set(codes, codes)
            expression = self.recorder.expression_of(codes, _RESULT)
            if not isinstance(expression, Expression) or expression.steps[1:] != (step,):
                return None
            found.append(expression)
        return found

    def _reduced(self, expression: Expression) -> tuple[Edges, Literal["sum", "mean"]]:
        """The edges whose sum or mean over time is `expression`."""
        operation, whole = expression.operation, (0, self.steps - 1)
        if operation is not None and expression.steps == whole and _is_affine(operation):
            term = expression.terms[0]
            edges, readout = self._reduced(term)
            if readout == "sum" and _has_offset(operation):
                edges, readout = self._times_steps(edges, term.shape), "mean"
            if readout == "sum" and _divides_by(operation, self.steps):
                return edges, "mean"
            return (Edge(self._node(operation, edges, expression.shape)),), readout
        by_step = defaultdict(list)
        for term in () if operation else expression.terms:
            by_step[term.steps].append(term)
        if set(by_step) == {(step, step) for step in range(self.steps)}:
            return self._steady([summed(by_step[step, step]) for step in range(self.steps)]), "sum"
        if set(by_step) == {whole}:
            parts = [self._reduced(term) for term in expression.terms]
            if all(readout == "sum" for _, readout in parts):
                return sum((edges for edges, _ in parts), ()), "sum"
            means = (
                e if readout == "mean" else self._times_steps(e, expression.shape) for e, readout in parts
            )
            return sum(means, ()), "mean"
        raise NoMapping("it is not every step, their sum or mean, or the last step; return one of those")

    def _times_steps(self, edges: Edges, shape: Shape) -> Edges:
        """Turns a sum into a mean, after which a bias can be added at each step instead of once."""
        times_steps = self.recorder.signals.operation("scale", "steps", torch.mul, other=float(self.steps))
        return (Edge(self._node(times_steps, edges, shape)),)


def _is_affine(operation: Operation) -> bool:
    return operation.kind not in ("max_pool", "stateless") and not operation.arguments.get("training")


def _has_offset(operation: Operation) -> bool:
    return operation.kind in ("offset", "batch_norm") or operation.arguments.get("bias") is not None


def _divides_by(operation: Operation, steps: int) -> bool:
    other = operation.arguments.get("other")
    return isinstance(other, float) and (operation.kind, other) in (("divide", steps), ("scale", 1 / steps))
