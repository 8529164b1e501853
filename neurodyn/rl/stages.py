"""Reads a model as the stages of `stack_kernels`, where it is a plain sequence of layers that they cover."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import snntorch as snn
from torch import Tensor, nn
from torch.nn.utils.parametrize import is_parametrized

from neurodyn import baselines
from neurodyn.acceleration.neuron_kernels import FORGET, SUBTRACT
from neurodyn.acceleration.obstacles import module_obstacle
from neurodyn.acceleration.surrogates import recognise
from neurodyn.rl.stack_kernels import DENSE, LSTM, NEURONS, NORM
from neurodyn_exporters.torch_neurons import reset_rule

_RULES = {"subtract": SUBTRACT, "zero-next-step": FORGET, "none": 0}


@dataclass(frozen=True)
class Stage:
    """A layer's sizes, and its tensors in torch's shapes. `table` is beta, threshold and spike size."""

    kind: int
    fan_in: int
    width: int
    weight: Tensor | None = None
    bias: Tensor | None = None
    table: tuple[Tensor, ...] = ()
    settings: dict[str, float] = field(default_factory=dict)


def read_stages(model: nn.Module) -> list[Stage] | None:
    """None unless the stages compute exactly what the model does, and hold each of its parameters once."""
    modules = _modules(model)
    if not modules or module_obstacle(model) or any(map(_is_altered, model.modules())):
        return None
    stages: list[Stage] = []
    for before, module in pairwise([None, *modules]):
        if type(module) is nn.ReLU and type(before) is nn.LayerNorm:
            stages[-1].settings["rule"] = 1
        elif read := _read(module, stages[-1].width if stages else 0):
            stages += read
        else:
            return None
    held = [t for s in stages for t in (s.weight, s.bias, *s.table) if isinstance(t, nn.Parameter)]
    whole = sorted(map(id, held)) == sorted(map(id, model.parameters()))
    fits = stages[0].kind == DENSE and all(a.width == b.fan_in for a, b in pairwise(stages))
    return stages if whole and fits and all(tensor.requires_grad for tensor in held) else None


def _modules(model: Any) -> list[nn.Module]:
    if type(model) is nn.Sequential:
        flattens = (
            len(model) and type(model[0]) is nn.Flatten and (model[0].start_dim, model[0].end_dim) == (1, -1)
        )
        return [] if any(type(m) is nn.LSTM for m in model) else list(model)[bool(flattens) :]
    if type(model) is baselines.LayerNormMLP:
        return list(model.layers)
    if type(model) in (baselines.LSTM, baselines.LayerNormLSTM):
        return [m for m in (*model.layers, model.norm, model.head) if type(m) is not nn.Identity]
    return []


def _is_altered(module: nn.Module) -> bool:
    return is_parametrized(module) or "forward" in vars(module)


def _read(module: Any, width: int) -> list[Stage]:
    kind = type(module)
    if kind is nn.Linear:
        return [Stage(DENSE, module.in_features, module.out_features, module.weight, module.bias)]
    if kind is nn.LayerNorm and module.normalized_shape == (width,) and module.bias is not None:
        return [Stage(NORM, width, width, module.weight, module.bias, settings={"constant": module.eps})]
    if kind is nn.LSTM:
        drives = 4 * module.hidden_size
        return [
            Stage(DENSE, module.input_size, drives, module.weight_ih_l0, module.bias_ih_l0),
            Stage(LSTM, drives, module.hidden_size, module.weight_hh_l0, module.bias_hh_l0),
        ]
    return _neurons(module, width) if kind in (snn.Leaky, snn.RLeaky) else []


def _neurons(module: Any, width: int) -> list[Stage]:
    rule, surrogate = _RULES.get(reset_rule("", module)), recognise(module.spike_grad)
    table = (module.beta, module.threshold, module.graded_spikes_factor)
    own = all(t.shape == (width,) or (t.numel() == 1 and not t.requires_grad) for t in table)
    in_range = bool((module.beta.clamp(0, 1) == module.beta).all())
    if rule is None or surrogate is None or not (module.init_hidden and own and in_range):
        return []
    settings = {"rule": rule, "surrogate": surrogate[0], "constant": surrogate[1]}
    if type(module) is snn.Leaky:
        return [Stage(NEURONS, width, width, table=table, settings=settings)]
    loop = module.recurrent
    if type(loop) is not nn.Linear or loop.weight.shape != (width, width) or loop.bias is None:
        return []
    return [Stage(NEURONS, width, width, loop.weight, loop.bias, table, settings)]
