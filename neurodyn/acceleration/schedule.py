"""Runs a traced graph a node at a time, each over the whole sequence.

Values are (time, batch, ...). One that comes from a static input alone has a time axis of length 1, and is
computed once. Images are stored channels-last, in which torch convolves and pools fastest.
"""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from graphlib import CycleError, TopologicalSorter
from typing import Any

import snntorch as snn
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils._pytree import tree_flatten

from neurodyn.acceleration import lowering
from neurodyn.acceleration.chain import Layer, run_chain
from neurodyn.acceleration.obstacles import Unfusable
from neurodyn.acceleration.synapses import Synapses
from neurodyn_exporters.network import INPUT, Edge
from neurodyn_exporters.torch_graph import Graph, Returned, TracedNode

_MASKS = (functional.dropout, functional.dropout1d, functional.dropout2d, functional.dropout3d)
# Where a neuron's layer puts each kind of node among its outputs.
_OUTPUT_PLACES = {"current": 1, "membrane": -1}
_WINDOWED = ("conv", "avg_pool", "max_pool")
# Images for a whole batch and sequence overflow the cache, and come from the allocator as fresh pages.
_IMAGE_FLOATS_AT_ONCE = 2**20


@dataclass
class _Stage:
    """Sums `inputs`, applies `function` if there is one, and then the fused `layers`."""

    inputs: tuple[Edge, ...]
    is_static: bool
    function: Callable[[Tensor], Tensor] | None = None
    mask: str | None = None
    layers: list[Layer] = field(default_factory=list)
    channels_last: bool = False
    outputs: dict[str, int] = field(default_factory=dict)

    def __call__(self, value: Tensor) -> dict[str, Tensor]:
        if self.function:
            value = self.function(value)
        if self.channels_last:
            results = [result.movedim(-1, 2) for result in run_chain(self.layers, value.movedim(2, -1))]
        else:
            results = [*run_chain(self.layers, value)] if self.layers else [value]
        return {name: results[place] for name, place in self.outputs.items()}


class Schedule:
    """A callable from (time, batch, ...) input to what the model returns over it.

    Raises:
        Unfusable: The graph cannot be run a layer at a time.
    """

    def __init__(self, model: nn.Module, graph: Graph) -> None:
        if graph.cuts_gradients:
            raise Unfusable("forward detaches a signal, or turns gradients off")
        self._model, self._convention = model, graph.convention
        self._returns, self._structure = tree_flatten(graph.returns)
        self._readers = Counter(edge.source for node in graph.nodes for edge in node.inputs)
        self._readers.update(leaf.node for leaf in self._returns if isinstance(leaf, Returned))
        is_static = graph.convention.steps is not None and graph.convention.time_axis is None
        self._static = {INPUT} if is_static else set()
        self._dropouts = [node for node in graph.nodes if node.operation.kind == "dropout"]
        has_windows = any(node.operation.kind in _WINDOWED for node in graph.nodes)
        self._widest_image = max(math.prod(node.shape) for node in graph.nodes) if has_windows else 0
        self._stages: list[_Stage] = []
        self._makers: dict[str, _Stage] = {}
        for node in _sources_first(graph):
            self._add(node)

    def _add(self, node: TracedNode) -> None:
        kind = node.operation.kind
        if kind in _OUTPUT_PLACES:
            self._makers[node.inputs[0].source].outputs[node.name] = _OUTPUT_PLACES[kind]
            return
        if kind not in ("neuron", "dropout") and all(
            source in self._static and not delay_steps for source, delay_steps in node.inputs
        ):
            self._static.add(node.name)
        stage = self._stage_for(node)
        if earlier := self._continued_by(stage):
            earlier.layers += stage.layers
            stage = earlier
        else:
            self._stages.append(stage)
        stage.outputs = {node.name: 0}
        self._makers[node.name] = stage

    def _stage_for(self, node: TracedNode) -> _Stage:
        stage, operation = _Stage(node.inputs, node.name in self._static), node.operation
        if operation.kind == "neuron":
            layer = lowering.neurons(node)
            stage.channels_last = len(node.shape) == 3 and not hasattr(operation.module, "recurrent")
            stage.layers = [lowering.channels_last(layer, node.shape) if stage.channels_last else layer]
            if isinstance(operation.module, snn.Lapicque):
                stage.function = partial(lowering.lapicque_drive, operation.module)
        elif operation.kind == "linear" and lowering.is_per_output(operation.arguments["bias"], node.shape):
            stage.layers = [Synapses(lowering.live_arguments(self._model, operation))]
        elif operation.kind == "dropout" and operation.function in _MASKS and not node.hoisted:
            stage.mask = node.name
        elif operation.arguments.get("training"):
            raise Unfusable(f"layer {node.name!r}: in train mode it depends on how steps are batched")
        elif operation.kind != "sum":
            arguments = lowering.live_arguments(self._model, operation)
            is_image = operation.kind in _WINDOWED and len(node.shape) == 3
            stage.function = partial(_over_time_and_batch, operation.function, arguments, is_image)
        return stage

    def _continued_by(self, stage: _Stage) -> _Stage | None:
        """The stage whose result only this one reads, if both can be one autograd node."""
        (source, delay_steps), *others = stage.inputs
        earlier = self._makers.get(source)
        if others or delay_steps or stage.function or not stage.layers or self._readers[source] > 1:
            return None
        if earlier is None or earlier.channels_last or stage.channels_last:
            return None
        return earlier if earlier.is_static == stage.is_static else None

    def __call__(self, x: Tensor) -> Any:
        convention = self._convention
        if convention.steps is not None:
            x = x[None] if convention.time_axis is None else x.movedim(convention.time_axis, 0)
        steps = convention.steps if self._static and convention.steps else len(x)
        masks, batch = self._draw_masks(x, steps), x.shape[1]
        parts = min(batch, math.ceil(steps * batch * self._widest_image / _IMAGE_FLOATS_AT_ONCE))
        values = self._run_in_parts(x, masks, steps, parts) if parts > 1 else self._run(x, masks, steps)
        return self._structure.unflatten([_result(leaf, values, steps) for leaf in self._returns])

    def _run_in_parts(self, x: Tensor, masks: dict[str, Tensor], steps: int, parts: int) -> dict[str, Tensor]:
        size, results = math.ceil(x.shape[1] / parts), []
        for index, part in enumerate(x.split(size, 1)):
            own = {name: mask[:, index * size : (index + 1) * size] for name, mask in masks.items()}
            results.append(self._run(part, own, steps))
        return {name: torch.cat([result[name] for result in results], 1) for name in results[0]}

    def _run(self, x: Tensor, masks: dict[str, Tensor], steps: int) -> dict[str, Tensor]:
        """The returned nodes' values. Others are dropped once read, to keep inference small in memory."""
        values, unread = {INPUT: x}, dict(self._readers)
        for stage in self._stages:
            value = _summed(stage.inputs, values, 1 if stage.is_static else steps)
            for source, _ in stage.inputs:
                unread[source] -= 1
                if not unread[source]:
                    del values[source]
            values |= stage(value * masks[stage.mask] if stage.mask else value)
        return {leaf.node: values[leaf.node] for leaf in self._returns if isinstance(leaf, Returned)}

    def _draw_masks(self, x: Tensor, steps: int) -> dict[str, Tensor]:
        """Step by step and layer by layer, as the plain loop draws them."""
        ones = {node: x.new_ones(x.shape[1], *node.shape) for node in self._dropouts}
        drawn = [[node.operation(one) for node, one in ones.items()] for _ in range(steps if ones else 0)]
        return {
            node.name: torch.stack(masks) for node, masks in zip(ones, zip(*drawn, strict=True), strict=True)
        }


def _sources_first(graph: Graph) -> list[TracedNode]:
    nodes = {node.name: node for node in graph.nodes}
    sorter = TopologicalSorter({name: [edge.source for edge in node.inputs] for name, node in nodes.items()})
    try:
        return [nodes[name] for name in sorter.static_order() if name != INPUT]
    except CycleError as cycle:
        raise Unfusable(f"layers feed back in a loop: {' -> '.join(cycle.args[1])}") from None


def _lasting(value: Tensor, steps: int) -> Tensor:
    return value if len(value) == steps else value.expand(steps, *value.shape[1:])


def _summed(edges: tuple[Edge, ...], values: dict[str, Tensor], steps: int) -> Tensor:
    terms = []
    for source, delay_steps in edges:
        value = _lasting(values[source], steps)
        if delay_steps:
            value = torch.cat([torch.zeros_like(value[:delay_steps]), value[:-delay_steps]])
        terms.append(value)
    return sum(terms[1:], terms[0])


def _over_time_and_batch(
    function: Callable[..., Tensor], arguments: lowering.Arguments, is_image: bool, x: Tensor
) -> Tensor:
    rows = x.flatten(0, 1).to(memory_format=torch.channels_last if is_image else torch.preserve_format)
    result = function(rows, **arguments())
    if is_image and result.requires_grad:
        result.register_hook(_channels_last)  # a `Flatten` would send back the other layout
    return torch.unflatten(result, 0, x.shape[:2])


def _channels_last(gradient: Tensor | None) -> Tensor | None:
    return None if gradient is None else gradient.contiguous(memory_format=torch.channels_last)


def _result(leaf: Any, values: dict[str, Tensor], steps: int) -> Any:
    if not isinstance(leaf, Returned):
        return leaf
    value = _lasting(values[leaf.node], steps).contiguous()
    match leaf.over_time:
        case "sum":
            return value.sum(0)
        case "mean":
            return value.sum(0) / steps
        case "last":
            return value[-1]
        case "list":
            return list(value)
    return value.movedim(0, leaf.time_axis).contiguous() if leaf.time_axis else value
