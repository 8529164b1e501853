"""Steps a network on Lava's runtime, with a batch of samples as side-by-side copies of the network."""

import contextlib
import math
import multiprocessing
import resource
import signal
from collections.abc import Callable, Sequence
from multiprocessing.connection import wait
from typing import Any

import numpy as np
import numpy.typing as npt
from lava.magma.core.process.process import ProcessServer
from lava.magma.core.process.variable import VarServer
from lava.magma.core.run_conditions import RunContinuous

Array = npt.NDArray[Any]
Signal = tuple[str, str]  # a population's name, and "spikes", "current" or "voltage"

# Copies share the fixed cost of a step until they hold about this many synapses.
CHUNK_SYNAPSES = 1 << 23
NEURON_AS_SYNAPSES = 32
# Building a network takes about as long as this many synapse updates.
REBUILD_SYNAPSE_STEPS = 1 << 29
EPISODE_STEPS = 200  # a guess at how long a closed loop lasts


class LavaFailure(Exception):
    """One of Lava's processes raised an exception or died."""


class Driver:
    """Runs `program` on integer input. `build(program, copies)` returns a `Host` and its run configuration.

    `on_step` is called after every step, as a sign of life.
    """

    def __init__(self, program: Any, build: Any, on_step: Callable[[], None] = lambda: None) -> None:
        self._program, self._build, self._on_step = program, build, on_step
        self._host: Any = None
        self._copies = self._time = 0
        synapses = sum(g.weights.nnz * (1 if g.from_bias else 1 + g.delay_steps) for g in program.groups)
        neurons = math.prod(program.input.shape) + sum(p.size for p in program.populations)
        self._size = synapses + NEURON_AS_SYNAPSES * neurons

    def run(self, x: Array, signals: Sequence[Signal]) -> tuple[list[Array], list[Array]]:
        """Run (time, batch, inputs) from rest to rest.

        Returns each signal as (time, batch, neurons), aligned with `x`, and each population's spike counts.
        """
        steps, batch = x.shape[:2]
        populations = self._program.populations
        sizes = {p.name: p.size for p in populations}
        traces = [np.empty((steps, batch, sizes[n]), bool if s == "spikes" else np.int32) for n, s in signals]
        counts = [np.zeros(p.size, np.int64) for p in populations]
        self.rest()
        chunks = math.ceil(batch / max(1, CHUNK_SYNAPSES // self._size))
        self._start(math.ceil(batch / chunks), steps)
        for first in range(0, batch, self._copies):
            part = slice(first, first + self._copies)
            self._run_chunk(x[:, part], dict(zip(signals, (t[:, part] for t in traces), strict=True)), counts)
        return traces, counts

    def step(self, x: Array, signal: Signal) -> Array:
        """Advance one step on (batch, inputs), and return the signal as it is at that step."""
        if self._time == 0:
            self._start(len(x), EPISODE_STEPS)
        return self._advance(x, [signal])[signal]

    def rest(self) -> None:
        """Zero every current, voltage and spike in flight, which takes one step."""
        if self._time:
            self._advance(np.zeros((1, math.prod(self._program.input.shape)), np.int32), [], rest=True)

    def close(self) -> None:
        """Kill Lava's processes, since its own `stop` hangs if one has failed, and free their memory."""
        host, self._host, self._copies, self._time = self._host, None, 0, 0
        if host is None or host.runtime is None:
            return
        for actor in _actors():
            actor.kill()
        host.runtime._is_started = False
        host.runtime.join()
        host.runtime.stop()
        host.pipe.close()
        host.proc_params["pipe"].close()
        for server in (ProcessServer(), VarServer()):  # these would keep every weight alive
            server.reset_server()

    def _run_chunk(self, x: Array, traces: dict[Signal, Array], counts: list[Array]) -> None:
        """A population `depth_steps` deep answers the input of step t at step t + depth_steps."""
        depths = {p.name: p.depth_steps for p in self._program.populations}
        last = len(x) + max(depths.values()) - 1
        for step in range(last + 1):
            due = {name: step - depth for name, depth in depths.items() if 0 <= step - depth < len(x)}
            wanted = [key for key in traces if key[0] in due]
            values = self._advance(x[step] if step < len(x) else np.zeros_like(x[0]), wanted, step == last)
            for key in wanted:
                traces[key][due[key[0]]] = values[key]
            for name, count in zip(depths, counts, strict=True):
                if name in due:
                    count += values[name, "spikes"].sum(axis=0)

    def _start(self, copies: int, steps: int) -> None:
        """Keep the running network if it is wide enough, and its idle copies cost less than a new one."""
        if 0 <= (self._copies - copies) * self._size * steps <= REBUILD_SYNAPSE_STEPS:
            return
        self.close()
        _raise_descriptor_limit()
        self._host, config = self._build(self._program, copies)
        # Lava's processes inherit this, so Ctrl-C reaches only the caller, who then closes them.
        on_interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            # With room for two messages in a channel, Lava's selector can miss the second and hang.
            self._host.run(RunContinuous(), config, compile_config={"pypy_channel_size": 1})
        finally:
            signal.signal(signal.SIGINT, on_interrupt)
        self._copies = copies
        self._sentinels = [actor.sentinel for actor in _actors()]
        self._on_step()

    def _advance(self, x: Array, signals: Sequence[Signal], rest: bool = False) -> dict[Signal, Array]:
        """One step. Returns `signals` and all spikes, as (batch, neurons)."""
        padded = np.zeros((self._copies, x.shape[1]), np.int32)
        padded[: len(x)] = x
        lines = {key: self._line(key, padded.ravel()) for key in self._host.lines}
        pipe = self._host.pipe
        if wait(self._sentinels, 0):  # a dead host would never empty the pipe
            raise LavaFailure(self._failure())
        pipe.send((lines, [key for key in signals if key[1] != "spikes"], rest))
        if pipe not in wait([pipe, *self._sentinels]):
            raise LavaFailure(self._failure())
        self._time = 0 if rest else self._time + 1
        self._on_step()
        return {key: value.reshape(self._copies, -1)[: len(x)] for key, value in pipe.recv().items()}

    def _line(self, key: tuple[str, Any], x: Array) -> Array:
        """("bias", first step), ("input", bit), or ("input", None) for the whole value."""
        kind, number = key
        if kind == "bias":
            return np.full(self._copies, self._time >= number)
        return x if number is None else (x >> number & 1).astype(bool)

    def _failure(self) -> str:
        actors = self._host.runtime._messaging_infrastructure.actors
        for actor in actors:
            if actor.exception:
                error = actor.exception[0]
                return f"a process model raised {type(error).__name__}: {error}"
        ended = next(actor for actor in actors if wait([actor.sentinel], 0))
        multiprocessing.Process.join(ended)
        return f"one of its processes ended with status {ended.exitcode}, as when memory runs out"


def _actors() -> list[Any]:
    """Lava's process models and its runtime service, without the manager that frees their memory."""
    return [child for child in multiprocessing.active_children() if hasattr(child, "exception")]


def _raise_descriptor_limit() -> None:
    """Lava opens some twenty descriptors per process, and hangs when it runs out."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 10240 if hard == resource.RLIM_INFINITY else hard  # macOS's ceiling
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
