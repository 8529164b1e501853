"""The user's own snnTorch model behind the `Simulator` protocol."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import numpy.typing as npt
import torch
from torch import Tensor, nn

from neurodyn_exporters.errors import ExportError, InputError
from neurodyn_exporters.network import INPUT, Edge
from neurodyn_exporters.ops import Array
from neurodyn_exporters.simulator import Result, Simulator, Trace, as_array, as_input, require_same_batch
from neurodyn_exporters.torch_convention import with_batch
from neurodyn_exporters.torch_discovery import find_convention, split_sample
from neurodyn_exporters.torch_graph import STATEFUL, Graph, evaluate
from neurodyn_exporters.torch_loop import Stepper, plain_loop
from neurodyn_exporters.torch_sandbox import (
    inference_copy,
    intercepting,
    module_names,
    neurons_of,
    reporting_failures,
    sandbox,
    tensors_in,
)
from neurodyn_exporters.tracing import trace_first_result

_SLOTS = {"neuron": "spk", "membrane": "mem", "current": "syn"}


class _Observer:
    """Counts each neuron's spikes and, with `record`, keeps its state after each call."""

    def __init__(self, samples: int, *, record: bool) -> None:
        self.samples, self.record = samples, record
        self.counts: dict[nn.Module, Tensor] = {}
        self.states: dict[nn.Module, list[dict[str, Tensor]]] = defaultdict(list)

    def __call__(self, neuron: Any, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        result = forward(*args, **kwargs)
        spikes = result[0] if isinstance(result, tuple) else result
        fired = spikes[: self.samples].count_nonzero(0)
        if self.counts.setdefault(neuron, torch.zeros_like(fired)).shape == fired.shape:
            self.counts[neuron] += fired
        if self.record:
            current = getattr(neuron, "syn", tensors_in((args, kwargs))[0])
            state = {"spk": spikes, "syn": current, "mem": getattr(neuron, "mem", spikes)}
            self.states[neuron].append({slot: value.clone() for slot, value in state.items()})
        return result

    def stacked(self, neuron: Any, slot: str) -> Tensor:
        return torch.stack([state[slot] for state in self.states[neuron]])

    def trace(self, neuron: Any) -> Trace:
        spikes, current, voltage = (
            self.stacked(neuron, slot)[:, : self.samples] for slot in ("spk", "syn", "mem")
        )
        return Trace(*(as_array(v.reshape(*v.shape[:2], -1)) for v in (spikes != 0, current, voltage)))


class SnnTorch(Simulator):
    """Runs the model itself in the plain loop: a copy made now, in eval mode, on the CPU, in float32.

    `sample` is whatever `model(...)` takes. The output is the model's first result at each step. A model
    with its own time loop takes (time, batch, ...) too, and if it sums or averages over time, or keeps the
    last step, the output is what it does that to. Traces show spikes as 0 or 1, and as `current` the
    neuron's `syn` or, if it has none, its input.
    """

    def __init__(self, model: nn.Module, sample: Any) -> None:
        x, given = split_sample(sample)
        self.model = inference_copy(getattr(model, "plain_model", model))  # as `accelerate` names it
        self.convention = find_convention(self.model, x, given)
        self.sample = self.convention.as_sequence(x, self.convention.steps or 1)
        self._names = module_names(self.model)
        self._neurons = neurons_of(self.model)
        self._stepper: Stepper | None = None
        self._batch = 0

    @cached_property
    def graph(self) -> Graph:
        """The traced model. Raises ExportError if its first result has no mapping."""
        return trace_first_result(self.model, self.sample, self.convention)

    def reset(self) -> None:
        self._stepper = None

    def step(self, x: npt.ArrayLike) -> Array:
        if self.convention.steps is not None:
            raise InputError(
                "the model has its own time loop, so it cannot take one step; use run(), or export it"
            )
        frame = torch.tensor(as_input(x, self.convention.input_shape, ("batch",)))
        if self._stepper is None:
            self._stepper, self._batch = Stepper(self.model, self.convention), len(frame)
        require_same_batch(len(frame), self._batch)
        batch = self.convention.fixed_batch or len(frame)
        if len(frame) > batch:
            raise InputError(f"the model has a batch size of {batch} written into it; step at most that many")
        with self._running():
            returned = self._stepper(frame if batch == len(frame) else with_batch(frame[None], batch)[0])
        return np.array(_output(_first(returned)[None], len(frame))[0])

    def run(self, x: npt.ArrayLike, *, record: bool = False) -> Result:
        sequence = torch.tensor(as_input(x, self.convention.input_shape, ("time", "batch")))
        self.reset()
        batch = self.convention.fixed_batch or sequence.shape[1]
        return _joined([self._run(part, batch, record=record) for part in sequence.split(batch, dim=1)])

    @contextmanager
    def _running(self) -> Iterator[None]:
        with torch.no_grad(), sandbox(self.model, keep_rng=False), reporting_failures():
            yield

    def _run(self, x: Tensor, batch: int, *, record: bool) -> Result:
        """A model that takes one batch size only gets its samples in batches of that size."""
        graph = None if self.convention.steps is None else self._graph_if_any
        reduced = graph is not None and graph.returns.over_time in ("sum", "mean", "last")
        observer, samples = _Observer(x.shape[1], record=record or reduced), x.shape[1]
        x = x if batch == samples else with_batch(x, batch)
        with self._running(), intercepting(self._neurons, observer):
            returned = plain_loop(self.model, x.clone() if reduced else x, self.convention)
            output = _before_readout(graph, observer, x) if graph and reduced else self._by_step(returned, x)
        counts = {self._names[n]: count.flatten().numpy() for n, count in observer.counts.items()}
        traces = {self._names[n]: observer.trace(n) for n in observer.counts if record}
        return Result(_output(output, samples), traces, counts)

    @cached_property
    def _graph_if_any(self) -> Graph | None:
        try:
            return self.graph
        except ExportError:
            return None

    def _by_step(self, returned: Any, x: Tensor) -> Tensor:
        first = _first(returned)
        if self.convention.steps is None:
            return first
        if (graph := self._graph_if_any) and graph.returns.over_time == "stack":
            return first.movedim(graph.returns.time_axis, 0)
        # A list of steps, or a model that cannot be traced, where only the shapes tell.
        steps = tensors_in(returned)[: len(x)]
        batch_first = self.convention.time_axis not in (None, 0)
        for axis in (1, 0) if batch_first else (0, 1):
            if graph is None and first.ndim > 2 and first.movedim(axis, 0).shape[:2] == x.shape[:2]:
                return first.movedim(axis, 0)
        if len(steps) == len(x) and all(step.shape == first.shape for step in steps):
            return torch.stack(steps)
        raise ExportError(
            f"the model's result of shape {tuple(first.shape)} does not show each step, and the model "
            "cannot be traced; return the steps as one (time, batch, ...) tensor"
        )


def _first(returned: Any) -> Tensor:
    if not (tensors := tensors_in(returned)):
        raise ExportError("the model returns no tensor; return the spikes or the membrane, alone or first")
    return tensors[0]


def _output(steps: Tensor, samples: int) -> Array:
    """A network's output has at least one axis per sample."""
    return as_array(torch.atleast_3d(steps[:, :samples]))


def _before_readout(graph: Graph, observer: _Observer, x: Tensor) -> Tensor:
    """Apply whatever follows the last neurons to each step of their recorded states."""
    known = {INPUT: x} | {
        node.name: observer.stacked(node.operation.module, _SLOTS[node.operation.kind])
        for node in graph.nodes
        if node.operation.kind in STATEFUL
    }
    return evaluate({node.name: node for node in graph.nodes}, (Edge(graph.returns.node),), known)


def _joined(parts: list[Result]) -> Result:
    if len(parts) == 1:
        return parts[0]
    traces = {
        name: Trace(*map(_batches, zip(*(vars(part.traces[name]).values() for part in parts), strict=True)))
        for name in parts[0].traces
    }
    counts = {
        name: np.sum([part.spike_counts[name] for part in parts], axis=0) for name in parts[0].spike_counts
    }
    return Result(_batches(tuple(part.output for part in parts)), traces, counts)


def _batches(arrays: tuple[Array, ...]) -> Array:
    return np.concatenate(arrays, axis=1)
