"""Train a Bayesian network and bound its error, or a plain one and record its gradient norms."""

from dataclasses import replace

import numpy as np
import torch
from torch import nn

from neurodyn.bayesian import BayesianSNN, PacBayesBound, posterior_errors, train_bayesian
from neurodyn.models import Architecture
from neurodyn.studies.pac_bayes.design import ENCODER, TRANSITION, Settings
from neurodyn.studies.statistics import rms
from neurodyn.studies.study import Data, Outcome, Trial
from neurodyn.training.sequence import over_time
from neurodyn.training.session import seeded
from neurodyn_exporters.ops import Array

CLASSES = 10
BETA = 0.95


def prepare(settings: Settings) -> Data:
    """scikit-learn's digits in 0..1, in the released code's split of 1,257 and 540."""
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    pixels, labels = load_digits(return_X_y=True)
    parts = train_test_split(pixels / 16, labels, test_size=0.3, random_state=42)
    return dict(zip(("train", "test", "train_labels", "test_labels"), parts, strict=True))


def run_trial(settings: Settings, trial: Trial, data: Data) -> Outcome:
    return (_bayesian if trial["network"] == "bayesian" else _plain)(settings, trial, data)


def _encode(delta: float, pixels: Array) -> Array:
    return replace(ENCODER, delta=delta)(pixels)


def _bayesian(settings: Settings, trial: Trial, data: Data) -> Outcome:
    x, x_test = (_encode(trial["delta"], data[part])[: settings.frames] for part in ("train", "test"))
    sets = ((x, data["train_labels"]), (x_test, data["test_labels"]))
    widths = (x.shape[2], settings.hidden, CLASSES)
    model = BayesianSNN(widths, prior_log_variance=trial["prior"], beta=BETA, seed=trial.seed)
    kl = train_bayesian(model, *sets[0], settings.training(trial.seed))[-1]["kl"]
    train, test, gibbs_train, gibbs_test = (
        posterior_errors(model, *labelled, draws=draws, seed=trial.seed)
        for draws in (settings.ensemble_draws, settings.gibbs_draws)
        for labelled in sets
    )
    gibbs_bound = PacBayesBound(gibbs_train.gibbs, kl, x.shape[1])
    row = {
        "kl": kl,
        "train_error": train.ensemble,
        "test_error": test.ensemble,
        "gap": test.ensemble - train.ensemble,
        "bound": replace(gibbs_bound, error=train.ensemble).mcallester,
        "gibbs_train_error": gibbs_train.gibbs,
        "gibbs_test_error": gibbs_test.gibbs,
        "gibbs_bound": gibbs_bound.mcallester,
        "seeger_bound": gibbs_bound.seeger,
    }
    return Outcome([row])


def _plain(settings: Settings, trial: Trial, data: Data) -> Outcome:
    x = _encode(trial["delta"], data["train"])
    if trial["matched"]:
        x *= rms(_encode(TRANSITION, data["train"])) / rms(x)
    model = Architecture(x.shape[2:], (settings.hidden,), CLASSES, BETA, surrogate="fast_sigmoid").build(
        trial.seed
    )
    with seeded(trial.seed):
        norms = gradient_norms(model, torch.as_tensor(x), torch.as_tensor(data["train_labels"]), settings)
    row = {
        "input_rms": rms(x),
        "gradient_mean": norms.mean(),
        "gradient_cv": _cv(norms.ravel()),
        "epoch_cv": _cv(norms).mean(),
    }
    return Outcome([row], {"epoch_norms": norms.mean(axis=1)})


def gradient_norms(model: nn.Module, x: torch.Tensor, labels: torch.Tensor, settings: Settings) -> Array:
    """Train by plain SGD, and give the L2 norm of each batch's whole gradient, (epochs, batches)."""
    fast, parameters, norms = over_time(model), list(model.parameters()), []
    for _ in range(settings.gradient_epochs):
        for batch in torch.randperm(len(labels)).split(settings.batch_size):
            loss = nn.functional.cross_entropy(fast(x.index_select(1, batch)).sum(0), labels[batch])
            gradients = torch.autograd.grad(loss, parameters)
            norms.append(torch.cat([gradient.ravel() for gradient in gradients]).norm().item())
            for parameter, gradient in zip(parameters, gradients, strict=True):
                parameter.detach().sub_(gradient, alpha=settings.gradient_learning_rate)
    return np.reshape(norms, (settings.gradient_epochs, -1))


def _cv(norms: Array) -> Array:
    """The paper's coefficient of variation, along the last axis."""
    cv: Array = norms.std(axis=-1) / (norms.mean(axis=-1) + 1e-8)
    return cv
