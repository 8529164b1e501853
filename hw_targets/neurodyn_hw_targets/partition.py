"""Cuts each population into as few cores as a greedy search finds within the target's limits."""

import math
from collections import defaultdict
from typing import Any

import numpy as np

from neurodyn_exporters.ops import Array
from neurodyn_hw_targets.core_load import Grid, Stored
from neurodyn_hw_targets.program import Population, Program

NEURONS, MEMORY, AXONS_IN, AXONS_OUT = "neurons", "synapse memory", "input axons", "output axons"
_CHANNELS, _POSITIONS = 0, 1
_EVEN_ROUNDS = 12  # after these, only the crowded cores are cut, which is sure to end
_SEARCH_CORES = 4096  # the search gives up on a layer past both this and what the target has


class Layer:
    """A population and its cores.

    Attributes:
        used: By resource, the amount on each core.
        helper_axons: By resource, the axons of bias lines and reset synapses, which `used` leaves out.
        impossible: By resource, what a single neuron needs, where that is above the limit.
        forced_by: The resource that last made it take more cores.
        at_least: If the search gave up, the cores that it had reached.
    """

    def __init__(self, program: Program, population: Population, limits: dict[str, int]) -> None:
        target = program.target
        self.population, self.limits = population, limits
        self.stored = [Stored.of(g, target) for g in program.groups if g.target == population.name]
        self.impossible: dict[str, int] = {}
        self.forced_by: str | None = None
        self.at_least = 0
        self._most_cores = max(_SEARCH_CORES, target.chips * target.cores_per_chip)
        self._shared_load = sum(stored.shared_bits for stored in self.stored) / (8 * limits[MEMORY])
        self._rounds = 0
        if AXONS_IN in limits and (fan_in := self._largest_fan_in()) > limits[AXONS_IN]:
            self.impossible[AXONS_IN] = fan_in
        self._place(self._first_grid())

    def _largest_fan_in(self) -> int:
        """A lower bound, which spares the search from cutting down to single neurons to find it."""
        by_line: dict[Any, Any] = defaultdict(int)
        for stored in self.stored:
            if stored.group.role == "weights":
                by_line[stored.line] = np.maximum(by_line[stored.line], stored.fan_in())
        return int(np.max(sum(by_line.values())))

    def _first_grid(self) -> Grid:
        """Enough parts by channel for the shared weights, then enough by position for the neurons."""
        main = max(self.stored, key=lambda s: (s.group.role == "weights", s.slots.synapses), default=None)
        positions = main.slots.out_positions if main else 1
        channels, room = self.population.size // positions, self.limits[NEURONS]
        slabs = min(channels, max(math.ceil(self._shared_load), math.ceil(channels / room)))
        strips = math.ceil(positions / (room // math.ceil(channels / slabs)))
        if slabs * strips > 1:
            self.forced_by = NEURONS if slabs * strips < 2 * self.population.size / room else MEMORY
        return Grid.even((channels, positions), (slabs, strips))

    def _place(self, grid: Grid) -> None:
        self.grid, self.core_of = grid, grid.core_of()
        self.group_bits = [stored.bits(self.core_of, grid.cores) for stored in self.stored]
        memory = np.ceil(sum(self.group_bits, np.zeros(grid.cores)) / 8)
        self.used = {NEURONS: np.bincount(self.core_of), MEMORY: memory}
        self.helper_axons: dict[str, Array] = {}
        if self.limits.keys() & {AXONS_IN, AXONS_OUT}:
            self._count_axons()

    def _count_axons(self) -> None:
        heard: dict[tuple[bool, str, int | None], Any] = {}
        for stored in self.stored:
            key = (stored.group.role != "weights", *stored.line)
            axons = stored.axons(self.core_of, self.grid.cores)
            heard[key] = heard[key] + axons if key in heard else axons
        own, helpers = np.zeros((2, self.grid.cores), np.int64)
        self.listeners = {key: axons.sum(axis=0) for key, axons in heard.items()}
        for (helper, *_), axons in heard.items():
            (helpers if helper else own)[:] += np.diff(axons.indptr)
        if AXONS_IN in self.limits:
            self.used[AXONS_IN], self.helper_axons[AXONS_IN] = own, helpers

    def count_axons_out(self, layers: "list[Layer]") -> None:
        """One axon for each neuron and each core that hears it."""
        own, helpers = np.zeros((2, self.grid.cores))
        for layer in layers:
            for (helper, source, _), listeners in layer.listeners.items():
                if source == self.population.name:
                    (helpers if helper else own)[:] += np.bincount(self.core_of, listeners)
        self.used[AXONS_OUT], self.helper_axons[AXONS_OUT] = own, helpers

    def refine(self) -> bool:
        """Take more cores to relieve the fullest resource. False if nothing is left to do."""
        loads = {r: used / self.limits[r] for r, used in self.used.items() if r not in self.impossible}
        resource = max(loads, key=lambda r: loads[r].max())
        if self.at_least or loads[resource].max() <= 1:
            return False
        grid = self._finer_grid(resource, loads[resource])
        if grid is None:
            self.impossible[resource] = int(self.used[resource].max())
        elif grid.cores > self._most_cores:
            self.forced_by, self.at_least = resource, self._most_cores + 1
        else:
            self.forced_by, self._rounds = resource, self._rounds + 1
            self._place(grid)
        return True

    def _finer_grid(self, resource: str, load: Array) -> Grid | None:
        """Fewer positions need fewer axons, but only fewer channels need less of the shared weights."""
        by_channel = resource == MEMORY and 2 * self._shared_load > self.grid.shape[_CHANNELS]
        first, second = (_CHANNELS, _POSITIONS) if by_channel else (_POSITIONS, _CHANNELS)
        evenly = self._rounds < _EVEN_ROUNDS
        return self.grid.refined(load, first, evenly=evenly) or self.grid.refined(load, second, evenly=evenly)


def partition(program: Program) -> list[Layer]:
    target = program.target
    stated = {
        NEURONS: target.neurons_per_core,
        MEMORY: target.synapse_bytes_per_core,
        AXONS_IN: target.axons_in_per_core,
        AXONS_OUT: target.axons_out_per_core,
    }
    limits = {resource: limit for resource, limit in stated.items() if limit is not None}
    layers = [Layer(program, population, limits) for population in program.populations]
    changed = True
    while changed:  # cutting a layer gives its sources more cores to reach
        changed = False
        for layer in reversed(layers):
            while _refine(layer, layers):
                changed = True
    return layers


def _refine(layer: Layer, layers: list[Layer]) -> bool:
    if AXONS_OUT in layer.limits:
        layer.count_axons_out(layers)
    return layer.refine()
