"""A spiking classifier with a Gaussian over its weights, and PAC-Bayes bounds on its error."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
import torch
from scipy.optimize import brentq
from scipy.special import rel_entr
from torch import Tensor, nn
from torch.nn.utils import parametrize

from neurodyn.models import Architecture
from neurodyn.progress import progress
from neurodyn.training.adam import Adam
from neurodyn.training.sequence import over_time
from neurodyn.training.session import seeded, session
from neurodyn.training.settings import History
from neurodyn.validation import require_between, require_count, require_number
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.simulator import as_input

MAX_LOG_VARIANCE = 50.0  # either way; its exponential must fit a float32 with room to spare


def gaussian_kl(mean: Tensor, log_variance: Tensor, prior_log_variance: float) -> Tensor:
    """KL(q || p) in nats, for independent q = N(mean, exp(log_variance)) and p = N(0, exp(prior)).

    With r = log_variance - prior, it is the sum of (exp(r) - 1 - r + mean² exp(-prior)) / 2.
    """
    ratio = log_variance - prior_log_variance
    return (ratio.exp() - 1 - ratio).addcmul(mean, mean, value=math.exp(-prior_log_variance)).sum() / 2


class _Gaussian(nn.Module):
    """Turns a layer's mean weights into a draw. The noise is stored, so that every step sees one draw."""

    noise: Tensor

    def __init__(self, log_variance: Tensor) -> None:
        super().__init__()
        self.log_variance = nn.Parameter(log_variance)
        self.register_buffer("noise", torch.zeros_like(log_variance))

    def forward(self, mean: Tensor) -> Tensor:
        return mean.addcmul((self.log_variance / 2).exp(), self.noise)


class BayesianSNN(nn.Module):
    """Layers of Leaky neurons with no biases, whose weights are w = mean + exp(log_variance / 2) * noise.

    It is a snnTorch model that takes one step per call, and its output spike counts are the class scores.
    The noise is zero, which gives the mean network, until `draw` is called. Means start as N(0, 0.1²) and
    log-variances as N(-5, 0.1²), from `seed` alone.

    Args:
        widths: Of the input, each hidden layer and the output.
        prior_log_variance: The prior is N(0, exp(this)) for every weight. A bound holds only if it was
            chosen without the training data.
    """

    def __init__(
        self, widths: Sequence[int], *, prior_log_variance: float = -5.0, beta: float = 0.95, seed: int = 0
    ) -> None:
        super().__init__()
        if len(widths) < 3:
            raise InputError(f"widths is {tuple(widths)}; give input, hidden and output, as in (64, 32, 10)")
        first, *hidden, last = widths
        self.widths, self.prior_log_variance = tuple(widths), prior_log_variance
        require_between(self, "prior_log_variance", low=-MAX_LOG_VARIANCE, high=MAX_LOG_VARIANCE)
        self.layers = Architecture((first,), tuple(hidden), last, beta, surrogate="fast_sigmoid").build()
        # Not torch's generator, which under the same seed would repeat these numbers as the first noise.
        rng = np.random.default_rng(seed)
        for layer in self.layers:
            if isinstance(layer, nn.Linear):
                _make_gaussian(layer, rng)

    def forward(self, x: Tensor) -> Tensor:
        spikes: Tensor = self.layers(x)
        return spikes

    def posterior(self) -> list[tuple[Tensor, Tensor]]:
        """Each layer's means and log-variances, both (outputs, inputs)."""
        return [(mean, gaussian.log_variance) for mean, gaussian in self._weights()]

    def kl(self) -> Tensor:
        """The divergence of the posterior from the prior, in nats."""
        mean, log_variance = (
            torch.cat([p.ravel() for p in ps]) for ps in zip(*self.posterior(), strict=True)
        )
        return gaussian_kl(mean, log_variance, self.prior_log_variance)

    def draw(self) -> None:
        """Draw new weights from torch's generator. Calls and `export` use them until the next draw."""
        for _, gaussian in self._weights():
            gaussian.noise.normal_()

    def use_mean(self) -> None:
        """Go back to the mean network."""
        for _, gaussian in self._weights():
            gaussian.noise.zero_()

    def _weights(self) -> Iterator[tuple[Tensor, _Gaussian]]:
        for layer in self.layers:
            if isinstance(layer, nn.Linear):
                chain = layer.parametrizations.weight  # type: ignore[union-attr]
                yield chain.original, chain[0]  # type: ignore[union-attr, index, misc]


def _make_gaussian(layer: nn.Linear, rng: np.random.Generator) -> None:
    mean, spread = (
        torch.tensor(rng.normal(0, 0.1, layer.weight.shape), dtype=torch.float32) for _ in range(2)
    )
    layer.weight = nn.Parameter(mean)
    layer.register_parameter("bias", None)
    parametrize.register_parametrization(layer, "weight", _Gaussian(spread - 5))


@dataclass(frozen=True)
class BayesianSettings:
    """Adam on: cross-entropy + `kl_weight` * KL / samples, with one draw of the weights per batch.

    A `kl_weight` of 1 makes that the negative evidence lower bound. But surrogate gradients are small far
    from the threshold, so a high one, a narrow prior or few samples can shrink the weights into silence.
    """

    epochs: int = 100
    batch_size: int = 32
    learning_rate: float = 1e-3
    kl_weight: float = 0.01
    seed: int = 0
    device: str = "cpu"

    def __post_init__(self) -> None:
        require_count(self, "epochs", "batch_size")
        require_count(self, "seed", least=0)
        require_number(self, "learning_rate", above=0)
        require_between(self, "kl_weight")


def train_bayesian(
    model: BayesianSNN, inputs: npt.ArrayLike, labels: npt.ArrayLike, settings: BayesianSettings | None = None
) -> History:
    """Train `model` in place on (time, samples, features) and class numbers, and leave it at its mean.

    Returns each epoch's mean `cross_entropy`, and the `kl` at its end.
    """
    settings = settings or BayesianSettings()
    history: History = []
    with (
        session(model, settings.device, settings.seed) as device,
        progress("Bayesian SNN", settings.epochs) as tick,
    ):
        (x, y), fast = _tensors(model, inputs, labels, device), over_time(model)
        optimiser = Adam(model.parameters(), settings.learning_rate)
        for epoch in range(settings.epochs):
            total = 0.0
            for batch in torch.randperm(len(y)).to(device).split(settings.batch_size):
                model.draw()
                loss = nn.functional.cross_entropy(fast(x.index_select(1, batch)).sum(0), y[batch])
                optimiser.descend(loss.add(model.kl(), alpha=settings.kl_weight / len(y)))
                total += loss.item() * len(batch)
            history.append({"epoch": epoch + 1, "cross_entropy": total / len(y), "kl": model.kl().item()})
            tick(f"cross-entropy {total / len(y):.3f}")
    model.use_mean()
    return history


def _tensors(
    model: BayesianSNN, inputs: npt.ArrayLike, labels: npt.ArrayLike, device: torch.device
) -> tuple[Tensor, Tensor]:
    x, y = as_input(inputs, model.widths[:1], ("time", "samples")), np.asarray(labels)
    samples, classes = x.shape[1], model.widths[-1]
    if y.shape != (samples,) or y.dtype.kind not in "iu" or y.min() < 0 or y.max() >= classes:
        raise InputError(f"labels must be {samples} whole numbers from 0 to {classes - 1}, one per sample")
    return torch.tensor(x, device=device), torch.tensor(y.astype(np.int64), device=device)


@dataclass(frozen=True)
class Errors:
    """Shares of wrong answers. A tie goes to the lowest class.

    Attributes:
        gibbs: The mean error of single draws. This is what a PAC-Bayes bound is about.
        ensemble: The error of the spike counts summed over the draws.
    """

    gibbs: float
    ensemble: float


@torch.no_grad()
def posterior_errors(
    model: BayesianSNN, inputs: npt.ArrayLike, labels: npt.ArrayLike, *, draws: int = 100, seed: int = 0
) -> Errors:
    """Score `draws` networks from the posterior on (time, samples, features), and leave it at its mean."""
    if draws < 1:
        raise InputError(f"draws is {draws}; give at least 1")
    device = next(model.parameters()).device
    (x, y), fast = _tensors(model, inputs, labels, device), over_time(model)
    total, wrong = x.new_zeros(len(y), model.widths[-1]), 0
    with seeded(seed, device):
        for _ in range(draws):
            model.draw()
            counts = fast(x).sum(0)
            total += counts
            wrong += int((counts.argmax(1) != y).sum())
    model.use_mean()
    return Errors(wrong / (draws * len(y)), int((total.argmax(1) != y).sum()) / len(y))


@dataclass(frozen=True)
class PacBayesBound:
    """Upper bounds on the true Gibbs error, which hold with probability at least 1 - `failure_probability`.

    With m samples, both rest on the complexity C = KL + ln(2 sqrt(m) / failure_probability).

    Attributes:
        error: The Gibbs error on the training data. The bounds take it as exact, so use many draws.
        kl: In nats.
    """

    error: float
    kl: float
    samples: int
    failure_probability: float = 0.05

    def __post_init__(self) -> None:
        require_between(self, "error", "failure_probability", high=1)
        require_number(self, "failure_probability", above=0)
        require_between(self, "kl")
        require_count(self, "samples", least=2)

    @property
    def complexity(self) -> float:
        return self.kl + math.log(2 * math.sqrt(self.samples) / self.failure_probability)

    @property
    def mcallester(self) -> float:
        """error + sqrt(C / (2 (m - 1))). From 1 upwards it says nothing."""
        return self.error + math.sqrt(self.complexity / (2 * (self.samples - 1)))

    @property
    def seeger(self) -> float:
        """The largest p with kl(error || p) <= C / m, between two coins. It is tighter, and at most 1."""

        def excess(p: float) -> float:
            divergence = rel_entr(self.error, p) + rel_entr(1 - self.error, 1 - p)
            return float(divergence - self.complexity / self.samples)

        highest = math.nextafter(1, 0)
        return 1.0 if excess(highest) <= 0 else float(brentq(excess, self.error, highest))
