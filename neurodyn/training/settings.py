"""What the trainers can be told, and what they report."""

from dataclasses import dataclass

from neurodyn.validation import require_between, require_count, require_number
from neurodyn_exporters.errors import InputError

MAX_GRADIENT_NORM = 1.0

History = list[dict[str, float]]


@dataclass(frozen=True)
class ClassifierSettings:
    """Cross-entropy on the readout, by AdamW.

    Attributes:
        epochs: By default 10, or as many as make 1,000 updates if that is more.
        noise: Gaussian noise added before the encoder, in standard deviations of each feature. It widens
            the margins that rounding has to cross. By default 0.05 * sqrt(features), at most 0.8, since
            many features average it out. Sequences with no encoder get none.
        logit_scale: Multiplies the readout. By default 8 / steps for `sum_over_time`, and otherwise 1.
            A baseline's outputs are logits already: by default 1 / steps for `sum_over_time`.
        cosine_decay: Whether the learning rate falls to zero over `epochs`, or stays as it is.
        max_gradient_norm: Longer gradients are scaled down to this. None leaves them.
        patience: Stop after this many epochs without a strictly better validation accuracy. Without
            validation data, a seeded 15% of the training data is held out for it.
        keep_best: With `patience`, end with the best validated weights instead of the last.
        encode_once: Hold the encoded data in memory, which is quicker. It rules out `noise`, and a random
            encoder then draws only once.
    """

    epochs: int | None = None
    batch_size: int = 64
    learning_rate: float = 5e-3
    weight_decay: float = 0.05
    noise: float | None = None
    logit_scale: float | None = None
    seed: int = 0
    device: str = "cpu"
    cosine_decay: bool = True
    max_gradient_norm: float | None = MAX_GRADIENT_NORM
    patience: int | None = None
    keep_best: bool = True
    encode_once: bool = False

    def __post_init__(self) -> None:
        require_count(self, "batch_size", *self._given("epochs", "patience"))
        require_count(self, "seed", least=0)
        require_number(self, "learning_rate", *self._given("logit_scale", "max_gradient_norm"), above=0)
        require_between(self, "weight_decay", *self._given("noise"))
        if self.encode_once and self.noise:
            raise InputError("encode_once rules out noise, which is drawn before the encoder; give noise=0")

    def _given(self, *names: str) -> list[str]:
        return [name for name in names if getattr(self, name) is not None]


@dataclass(frozen=True)
class ReinforceSettings:
    """REINFORCE by Adam, with the mean return from the same step of the other episodes as its baseline.

    Attributes:
        updates: The most updates to make.
        episodes: Episodes per update, and per validation.
        target_return: Stop once both the sampled and the greedy policy average this much.
        validate_every: Updates between greedy validations. The best validated weights are kept.
        latency_steps: How late a stateful policy acts. By default, as late as on the chip.
    """

    updates: int = 200
    episodes: int = 64
    learning_rate: float = 1e-2
    discount: float = 0.99
    target_return: float | None = None
    validate_every: int = 10
    latency_steps: int | None = None
    seed: int = 0
    device: str = "cpu"

    def __post_init__(self) -> None:
        require_count(self, "updates", "validate_every")
        require_count(self, "episodes", least=2)
        require_count(self, "seed", *["latency_steps"] * (self.latency_steps is not None), least=0)
        require_number(self, "learning_rate", above=0)
        require_number(self, *["target_return"] * (self.target_return is not None))
        require_between(self, "discount", high=1)
