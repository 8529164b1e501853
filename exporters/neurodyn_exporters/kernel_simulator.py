"""What the float simulator and the emulator share around their kernels: batching, stepping and results."""

from abc import abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np
import numpy.typing as npt

from neurodyn_exporters.layout import TILE_STEPS, Layout, Scratch, State, padded
from neurodyn_exporters.ops import Array, Shape
from neurodyn_exporters.simulator import Result, Simulator, Trace, as_input, require_same_batch
from neurodyn_exporters.threads import in_threads

_TILE_ABOVE = 0.2  # the share of non-zero input values from which tiles beat events


class Tally(NamedTuple):
    """One thread's scratch space and counts. `extra` is the kernel's own."""

    scratch: Scratch
    spikes: Array
    extra: Array


class Job(NamedTuple):
    """A kernel's input and outputs, as (time, batch, ...). `traces` is empty unless recording.

    With `tiled`, the input is multiplied a few steps at a time instead of being sent as events.
    """

    x: Array
    output: Array
    traces: Array
    tiled: bool


class KernelSimulator(Simulator):
    """Subclasses supply a kernel that takes samples `first` to `end` through a job.

    In a run, `step` is -1: each sample starts from rest and uses row 0 of the state. In closed loop,
    `step` counts up from 0 and each sample keeps its own row.
    """

    _dtype: ClassVar[type]

    def __init__(self, layout: Layout, input_shape: Shape, output: str, threads: int | None) -> None:
        self._layout, self._input_shape, self._threads = layout, input_shape, threads
        _, _, *self._layers = layout.slots
        self._output_slots = layout.slots[output] - layout.slots[output].min()
        self._output_width = padded(len(self._output_slots))
        self._no_traces: Array = np.zeros((3, 0, 0, 0), self._dtype)
        self.reset()

    @abstractmethod
    def _advance(self, job: Job, state: State, tally: Tally, first: int, end: int, step: int) -> None: ...

    @abstractmethod
    def _extra(self) -> Array: ...

    @abstractmethod
    def _decode(self, signal: Array) -> Array: ...

    def _tally(self) -> Tally:
        return Tally(self._layout.scratch(), np.zeros(self._layout.width, np.int32), self._extra())

    def _job(self, x: Array, record: bool) -> Job:
        traces = np.empty((3, *x.shape[:2], self._layout.width), self._dtype) if record else self._no_traces
        tiled = len(x) >= TILE_STEPS - 1 and len(self._layout.plan.tiles) > 0
        if tiled:
            sampled = x.ravel()[:: x.size // 256 | 1]
            tiled = bool(np.count_nonzero(sampled) > _TILE_ABOVE * len(sampled))
        return Job(x, np.empty((*x.shape[:2], self._output_width), self._dtype), traces, tiled)

    def reset(self) -> None:
        self._stepping: tuple[State, Tally] | None = None
        self._steps = 0

    def step(self, x: npt.ArrayLike) -> Array:
        frame = as_input(x, self._input_shape, ("batch",))
        if self._stepping is None:
            self._stepping = self._layout.state(len(frame)), self._tally()
        require_same_batch(len(frame), len(self._stepping[0].voltage))
        job = self._job(frame.reshape(1, len(frame), -1), record=False)
        self._advance(job, *self._stepping, 0, len(frame), self._steps)
        self._steps += 1
        output = self._decode(job.output[0].take(self._output_slots, axis=-1))
        return output if self._steps > self.latency_steps else np.zeros_like(output)

    def _run(self, x: Array, record: bool) -> tuple[Result, list[Array]]:
        """The result of a checked input, and each thread's `extra`."""
        self.reset()
        job, slots = self._job(x.reshape(*x.shape[:2], -1), record), self._layout.slots

        def work(first: int, end: int) -> Tally:
            tally = self._tally()
            self._advance(job, self._layout.state(1), tally, first, end, -1)
            return tally

        tallies = in_threads(work, x.shape[1], x.shape[0] * x.shape[1] * self._layout.width, self._threads)
        spikes = np.array([tally.spikes for tally in tallies], np.int64).sum(axis=0)
        states = {name: job.traces.take(slots[name], axis=-1) for name in self._layers if record}
        result = Result(
            self._decode(job.output.take(self._output_slots, axis=-1)),
            {name: Trace(state[0] != 0, state[1], state[2]) for name, state in states.items()},
            {name: spikes[slots[name]] for name in self._layers},
        )
        return result, [tally.extra for tally in tallies]
