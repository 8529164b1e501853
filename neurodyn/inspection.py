"""What a network became on its target: layers, scales, assumptions, fit and cost."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from neurodyn.tables import Table, counted, jsonable, quantity
from neurodyn.tasks.task import Task
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.network import Network
from neurodyn_exporters.ops import Array, Neuron, Shape
from neurodyn_hw_targets.cost import Activity, Cost, cost
from neurodyn_hw_targets.fit import Fit
from neurodyn_hw_targets.program import Loss, Population, Program, require_program


@dataclass(frozen=True)
class LayerSummary:
    """Pairs are the lowest and the highest over the layer. `scale` is the chip's state for 1.0."""

    name: str
    shape: Shape
    reset: str
    alpha: tuple[float, float]
    beta: tuple[float, float]
    threshold: tuple[float, float] | None
    stock: bool
    du: tuple[float, float]
    dv: tuple[float, float]
    vth: int | None
    scale: tuple[float, float]
    weight_exponents: tuple[int, ...]


@dataclass(frozen=True, repr=False)
class Inspection:
    """`assumptions` are the network's, `notes` the compiler's, and the `unverified` figures the target's."""

    target: str
    dt: float
    input_shape: Shape
    input_scale: float
    latency_steps: int
    stock_only: bool
    calibrated: bool
    host: tuple[str, ...]
    layers: tuple[LayerSummary, ...]
    losses: tuple[Loss, ...]
    assumptions: tuple[str, ...]
    notes: tuple[str, ...]
    unverified: tuple[str, ...]
    fit: Fit
    cost: Cost

    def to_dict(self) -> dict[str, Any]:
        return dict(jsonable(asdict(self)))

    @property
    def summary(self) -> list[str]:
        custom = ", ".join(repr(layer.name) for layer in self.layers if not layer.stock)
        processes = (
            "stock Lava processes only" if self.stock_only else f"not stock: {custom} would need microcode"
        )
        return [
            f"Mapping: {processes}; latency {counted(self.latency_steps, 'step')}.",
            f"On the host: {'; '.join(self.host)}.",
        ]

    @property
    def layer_table(self) -> Table:
        header = [
            "layer",
            "shape",
            "reset",
            "alpha",
            "beta",
            "threshold",
            "process",
            "du",
            "dv",
            "vth",
            "scale",
            "exponents",
        ]
        rows = [
            (
                x.name,
                "x".join(map(str, x.shape)),
                x.reset,
                *map(_span_text, (x.alpha, x.beta, x.threshold)),
                "stock" if x.stock else "custom",
                *map(_span_text, (x.du, x.dv, x.vth and (x.vth, x.vth), x.scale)),
                _span_text(_span(np.array(x.weight_exponents))) if x.weight_exponents else "-",
            )
            for x in self.layers
        ]
        return Table(header, rows)

    @property
    def loss_table(self) -> Table:
        rows = [(x.layer, f"{x.error:.2g}", f"{x.zeroed:,}", x.detail) for x in self.losses if x.error]
        return Table(("layer", "largest error", "zeroed", "what is rounded"), rows, text=1)

    @property
    def core_table(self) -> Table:
        resources = list(self.fit.utilisation)
        rows = [
            (
                x.name,
                *(f"{count:,}" for count in (x.cores, x.synapse_bytes, x.fine_bytes)),
                *(f"{x.utilisation[resource]:.1%}" for resource in resources),
                x.binding,
            )
            for x in self.fit.layers
        ]
        return Table(
            ("layer", "cores", "synapse bytes", "in second groups", *resources, "limit"), rows, text=1
        )

    @property
    def fit_summary(self) -> list[str]:
        chips = counted(self.fit.chips, "chip")
        verdict = (
            self.fit.message
            if self.fit.fits
            else f"does not fit on {self.target}: {'; '.join(self.fit.problems)}"
        )
        return [f"Fit ({chips}): {verdict}.", *self.fit.notes]

    @property
    def cost_table(self) -> Table:
        costs, run = self.cost, self.cost.inference
        rows = {
            "neurons": f"{costs.neurons:,}",
            "synapses": f"{costs.synapses:,}",
            "connection sparsity": f"{costs.connection_sparsity:.1%}",
            "footprint": quantity(costs.footprint_bytes, "B"),
            "latency": counted(costs.latency_steps, "step"),
        }
        if run is None:
            rows["estimated energy per step"] = _range_text(costs.step_energy_j, "J")
            rows["estimated time per step"] = _range_text(costs.step_time_s, "s")
        else:
            counts = {
                "steps": run.steps,
                "spikes": run.spikes,
                "synaptic operations": run.synaptic_ops,
                "- accumulates": run.accumulates,
                "- multiply-accumulates": run.multiply_accumulates,
                "- added by the mapping": run.overhead_ops,
                "dense operations": run.dense_ops,
            }
            rows |= {
                name + " per inference" * (name[0] != "-"): f"{count:,.0f}" for name, count in counts.items()
            }
            rows["activation sparsity"] = f"{run.activation_sparsity:.1%}"
            rows["estimated energy per inference"] = _range_text(run.energy_j, "J")
            rows["estimated time per inference"] = _range_text(run.time_s, "s")
        return Table((f"cost (estimates at {costs.basis})", ""), list(rows.items()))

    @property
    def cost_summary(self) -> str:
        run = self.cost.inference
        energy, per = (
            (run.energy_j, f"inference of {counted(round(run.steps), 'step')}")
            if run
            else (self.cost.step_energy_j, "step")
        )
        operations = f"{run.synaptic_ops:,.0f} synaptic operations and " if run else ""
        return f"Cost: {operations}an estimated {_range_text(energy, 'J')} per {per}, at {self.cost.basis}."

    def __repr__(self) -> str:
        head = (
            f"On {self.target}: input {self.input_shape} at a scale of {self.input_scale:g}, dt = "
            f"{self.dt:g} s."
        )
        notes = [
            *self.assumptions,
            *self.notes,
            *[f"unverified in the target: {', '.join(self.unverified)}"] * bool(self.unverified),
        ]
        parts = (
            "\n".join([head, *self.summary]),
            self.layer_table,
            self.loss_table,
            "\n".join([*self.fit_summary, str(self.core_table)]),
            self.cost_table,
            "\n".join(["Assumptions:", *(f"- {note}" for note in notes)]),
        )
        return "\n\n".join(map(str, parts))


def inspect(
    network: Network, program: Program, *, activity: Activity | None = None, task: Task | None = None
) -> Inspection:
    """Describe a network and the program compiled from it. `activity` adds the cost per inference."""
    require_program(program)
    if not isinstance(network, Network):
        raise InputError(f"inspect takes a Network, not a {type(network).__name__}; see export and load")
    neurons = {node.name: node.op for node in network.nodes if isinstance(node.op, Neuron)}
    readout = Neuron(np.zeros(1), emits="voltage")
    return Inspection(
        target=program.target.name,
        dt=network.dt,
        input_shape=network.input_shape,
        input_scale=program.input.scale,
        latency_steps=program.latency_steps,
        stock_only=program.stock_only,
        calibrated=program.calibrated,
        host=(*(task.host_work if task else ()), *program.host_work),
        layers=tuple(_summary(p, neurons.get(p.name, readout), program) for p in program.populations),
        losses=program.losses,
        assumptions=network.assumptions,
        notes=program.notes,
        unverified=program.target.unverified,
        fit=program.fit,
        cost=cost(program, activity, placement=program.fit),
    )


def _summary(population: Population, neuron: Neuron, program: Program) -> LayerSummary:
    return LayerSummary(
        name=population.name,
        shape=population.shape,
        reset=neuron.reset,
        alpha=_span(neuron.alpha),
        beta=_span(neuron.beta),
        threshold=_span(neuron.threshold) if population.fires else None,
        stock=population.stock,
        du=_span(population.du),
        dv=_span(population.dv),
        vth=population.vth if population.fires else None,
        scale=_span(population.scale),
        weight_exponents=tuple(
            g.exponent for g in program.groups if (g.target, g.role) == (population.name, "weights")
        ),
    )


def _span(values: Array) -> tuple[float, float]:
    return values.min().item(), values.max().item()


def _span_text(span: tuple[float, float] | int | None) -> str:
    if not isinstance(span, tuple):
        return "-" if span is None else str(span)
    return "..".join(
        dict.fromkeys(f"{value:.0f}" if abs(value) >= 1000 else f"{value:.4g}" for value in span)
    )


def _range_text(span: tuple[float, float], unit: str) -> str:
    return " to ".join(quantity(value, unit) for value in span)
