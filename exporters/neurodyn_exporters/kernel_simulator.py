"""What the float simulator and the emulator share around their kernels: batching, stepping and results."""

import math
from abc import abstractmethod
from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any, ClassVar

import numba
import numpy as np
import numpy.typing as npt

from neurodyn_exporters.engine import Job
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.layout import Layout, Scratch, State
from neurodyn_exporters.ops import Array, Shape
from neurodyn_exporters.simulator import Simulator, Trace, as_input, require_finite, require_same_batch
from neurodyn_exporters.threads import in_threads

_entry_points: dict[type, Callable[..., bool]] = {}


class KernelSimulator(Simulator):
    """Subclasses supply `_kernel(plan, constants, job, state, scratch, first, end, step)`.

    It takes samples `first` to `end` through a job, and says whether it met input that it cannot take. In a
    run, `step` is -1: each sample starts from rest and uses row 0 of the state. In closed loop, `step` counts
    up from 0, each sample keeps its own row, and input that is refused changes nothing.
    """

    _kernel: ClassVar[Any]

    def __init__(
        self, layout: Layout, constants: Any, input_shape: Shape, output_shape: Shape, threads: int | None
    ) -> None:
        if math.prod(output_shape) != len(layout.plan.outputs):
            raise InputError(
                f"an output of shape {output_shape} cannot hold {len(layout.plan.outputs)} neurons"
            )
        self._layout, self._constants, self._threads = layout, constants, threads
        self._input_shape, self._output_shape = input_shape, output_shape
        _, _, *self._layers = layout.slots
        slots = [layout.slots[name] for name in self._layers]
        self._neuron_slots = np.concatenate(slots)
        bounds = pairwise(accumulate(map(len, slots), initial=0))
        self._parts = {name: slice(*part) for name, part in zip(self._layers, bounds, strict=True)}
        self._no_traces: Array = np.zeros((3, 0, 0, 0), layout.plan.parameters.dtype)
        self.close()

    @abstractmethod
    def _extra(self) -> Array:
        """Zeros for `Job.extra`."""

    def _refuse(self, x: Array) -> None:
        require_finite(x)

    def reset(self) -> None:
        self._steps = 0

    def close(self) -> None:
        self._stepping: tuple[State, Scratch, Array, Array] | None = None
        self._idle: list[tuple[State, Scratch]] = []
        self.reset()

    def step(self, x: npt.ArrayLike) -> Array:
        frame = as_input(x, self._input_shape, ("batch",), check_finite=False)
        batch, layout = len(frame), self._layout
        if self._stepping is None or (not self._steps and batch != len(self._stepping[0].registers)):
            self._stepping = layout.state(batch), layout.scratch(), *self._counts()
        state, scratch, spikes, extra = self._stepping
        require_same_batch(batch, len(state.registers))
        output = np.empty((batch, *self._output_shape), np.float32)
        job = Job(frame.reshape(1, batch, -1), output.ravel(), self._no_traces, spikes, extra)
        if self._advance(job, state, scratch, 0, batch, self._steps):
            self._refuse(frame)
        self._steps += 1
        return output if self._steps > self.latency_steps else np.zeros_like(output)

    def _run(
        self, x: npt.ArrayLike, record: bool
    ) -> tuple[Array, dict[str, Trace], dict[str, Array], list[Array]]:
        """The output, traces and spike counts of a `Result`, and each thread's `extra`."""
        x = as_input(x, self._input_shape, ("time", "batch"), check_finite=False)
        self.reset()
        (steps, batch), width = x.shape[:2], self._layout.width
        output = np.empty((steps, batch, *self._output_shape), np.float32)
        traces = np.empty((3, steps, batch, width), self._no_traces.dtype) if record else self._no_traces

        def work(first: int, end: int) -> Job:
            job = Job(x.reshape(steps, batch, -1), output.ravel(), traces, *self._counts())
            space = self._idle_space()
            if self._advance(job, *space, first, end, -1):
                self._refuse(x)
            self._idle.append(space)
            return job

        jobs = in_threads(work, batch, steps * batch * width, self._threads)
        spikes = jobs[0].spikes.take(self._neuron_slots).astype(np.int64)
        for job in jobs[1:]:
            spikes += job.spikes.take(self._neuron_slots)
        counts = {name: spikes[part] for name, part in self._parts.items()}
        return output, self._by_layer(traces) if record else {}, counts, [job.extra for job in jobs]

    def _counts(self) -> tuple[Array, Array]:
        return np.zeros(self._layout.width, np.int32), self._extra()

    def _idle_space(self) -> tuple[State, Scratch]:
        try:
            return self._idle.pop()
        except IndexError:
            return self._layout.state(1), self._layout.scratch()

    def _by_layer(self, traces: Array) -> dict[str, Trace]:
        states = {name: traces.take(self._layout.slots[name], axis=-1) for name in self._layers}
        return {name: Trace(state[0] != 0, state[1], state[2]) for name, state in states.items()}

    def _advance(self, job: Job, state: State, scratch: Scratch, first: int, end: int, step: int) -> bool:
        """Call the kernel without Numba's dispatch, which takes ten times as long as a small network's step.

        Nothing checks the types again, so they must be the same for every instance of a class.
        """
        kind, rest = type(self), (state, scratch, first, end, step)
        if kind not in _entry_points:
            typical = job._replace(x=np.empty((1, 1, 1), np.float32))  # the caller's may be read-only
            arguments = (self._layout.plan, self._constants, typical, *rest)
            _entry_points[kind] = kind._kernel.compile(tuple(map(numba.typeof, arguments)))
        return _entry_points[kind](self._layout.plan, self._constants, job, *rest)
