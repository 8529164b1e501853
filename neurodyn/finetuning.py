"""Quantisation-aware fine-tuning: training on the very weights and leaks that the target will hold."""

import copy
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.nn.utils import parametrize

from neurodyn.runs import Run
from neurodyn.subject import Subject, target_for
from neurodyn.tasks.classification import Classification
from neurodyn.tasks.control import Control
from neurodyn.training.recipes import TrainerSettings, train_model
from neurodyn.training.settings import ClassifierSettings, History, ReinforceSettings
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.files import PathLike
from neurodyn_hw_targets.compiler import compile
from neurodyn_hw_targets.program import Program
from neurodyn_hw_targets.target import Target
from neurodyn_hw_targets.weight_grids import WeightGrid, weight_grids

LEARNING_RATE_FACTOR = 0.3
_OFF_GRID_STATE = 1.0  # a weight error of more than the state's lowest bit


class _OnGrid(nn.Module):
    """Rounds on the way forward, and passes the gradient straight through inside the grid's range."""

    step: Tensor

    def __init__(self, grid: WeightGrid, like: Tensor) -> None:
        super().__init__()
        self.low, self.high = grid.low, grid.high
        self.register_buffer(
            "step", like.new_tensor(grid.step).reshape(-1, *[1] * (like.ndim - 1)), persistent=False
        )

    def forward(self, weight: Tensor) -> Tensor:
        levels = (weight / self.step).clamp(self.low - 0.49, self.high + 0.49)
        return (levels.round().detach() + (levels - levels.detach())) * self.step


def finetune(
    subject: "nn.Module | Run",
    task: Classification | Control | None = None,
    *,
    target: Target | PathLike | None = None,
    settings: TrainerSettings | None = None,
    sample: Any = None,
) -> History:
    """Fine-tune a model, or a run's, in place, and leave it a plain model with its weights on the grid.

    The compiler chooses each connection's grid and each decay first. Thresholds, decays and BatchNorm then
    stay fixed, since the grids depend on them. `settings` defaults to the training's, at a lower rate.
    If training fails or is interrupted, the model is left as it was.
    """
    checked = Subject.of(subject, task, sample)
    model, task = checked.model, subject.task if task is None and isinstance(subject, Run) else task
    if model is None or not isinstance(task, Classification | Control):
        raise InputError(
            "fine-tuning needs the snnTorch model or a run, and a Classification or Control task"
        )
    chip = replace(target_for(subject, target), synapse_groups=1)
    program = compile(checked.network, chip, checked.calibration())
    before = copy.deepcopy(model.state_dict())
    try:
        with ExitStack() as stack:
            modules = dict(model.named_modules())
            _adopt_decays(modules, program)
            stack.enter_context(_frozen_scales(model))
            for name, grid in weight_grids(checked.network, program).items():
                stack.enter_context(_rounding(name, modules.get(name), grid))
            history = train_model(model, task, settings or default_settings(subject, task))
    except BaseException:
        model.load_state_dict(before)
        raise
    if isinstance(subject, Run):
        subject.target = chip
    _warn_if_off_grid(Subject.of(subject, task, sample), chip)
    return history


def _warn_if_off_grid(tuned: Subject, target: Target) -> None:
    program = compile(tuned.network, target, tuned.calibration())
    for loss in program.losses:
        if (
            loss.kind == "weights"
            and loss.error * program.population(loss.layer).scale.max() > _OFF_GRID_STATE
        ):
            warnings.warn(
                f"layer {loss.layer!r}: its {loss.detail} are still rounded, by up to "
                f"{loss.error:.2g}, since they are not those of one Linear or Conv module alone; "
                "pool after a neuron rather than before it",
                stacklevel=3,
            )


def default_settings(subject: "nn.Module | Run", task: Classification | Control) -> TrainerSettings:
    own = ReinforceSettings() if isinstance(task, Control) else ClassifierSettings()
    settings = subject.settings.training if isinstance(subject, Run) and task is subject.task else own
    return replace(settings, learning_rate=settings.learning_rate * LEARNING_RATE_FACTOR)


def _adopt_decays(modules: dict[str, nn.Module], program: Program) -> None:
    for population in program.populations:
        module = modules.get(population.name)
        if module is None or hasattr(module, "time_step"):  # Lapicque derives its decay from R and C
            continue
        for name, values in population.decays.items():
            if isinstance(decay := getattr(module, name, None), Tensor) and decay.is_floating_point():
                # Each stored value stands for all the neurons that it is broadcast over.
                owners = np.broadcast_to(
                    np.arange(decay.numel()).reshape(decay.shape), (1, *population.shape)
                )
                first = np.unique(owners, return_index=True)[1]
                decay.data.copy_(decay.new_tensor(values[first]).reshape(decay.shape))


def _use_stored_statistics(norm: nn.Module, _: Any) -> None:
    """They are what is deployed. The trainer's mode would normalise by each batch's instead."""
    norm.eval()


@contextmanager
def _frozen_scales(model: nn.Module) -> Iterator[None]:
    import snntorch

    with ExitStack() as stack:
        for module in model.modules():
            is_norm = isinstance(module, nn.modules.batchnorm._BatchNorm)
            if is_norm:
                stack.callback(module.train, module.training)
                stack.enter_context(module.register_forward_pre_hook(_use_stored_statistics))
            if is_norm or isinstance(module, snntorch.SpikingNeuron):
                for parameter in module.parameters(recurse=False):
                    stack.callback(parameter.requires_grad_, parameter.requires_grad)
                    parameter.requires_grad_(False)
        yield


@contextmanager
def _rounding(name: str, module: nn.Module | None, grid: WeightGrid) -> Iterator[None]:
    weight = None if module is None else dict(module.named_parameters(recurse=False)).get("weight")
    if module is None or weight is None:
        raise InputError(
            f"layer {name!r}: fine-tuning needs its weight to be the plain parameter of a Linear or "
            "Conv module; use one, without pruning or parametrisations"
        )
    parametrize.register_parametrization(module, "weight", _OnGrid(grid, weight))
    try:
        yield
    finally:
        parametrize.remove_parametrizations(module, "weight", leave_parametrized=True)
