"""What the trainers can be told, and what they report."""

from dataclasses import dataclass

from neurodyn.validation import require_between, require_count, require_number
from neurodyn_exporters.errors import InputError

MAX_GRADIENT_NORM = 1.0
MIN_VALIDATION_EPISODES = 16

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
        require_count(self, "batch_size", *_given(self, "epochs", "patience"))
        require_count(self, "seed", least=0)
        require_number(self, "learning_rate", *_given(self, "logit_scale", "max_gradient_norm"), above=0)
        require_between(self, "weight_decay", *_given(self, "noise"))
        if self.encode_once and self.noise:
            raise InputError("encode_once rules out noise, which is drawn before the encoder; give noise=0")


@dataclass(frozen=True)
class ReinforceSettings:
    """REINFORCE by Adam, with the mean return from the same step of the other episodes as its baseline.

    Attributes:
        updates: The most updates to make.
        episodes: Episodes per update. With 1, returns are standardised within the episode instead.
        target_return: Stop once both the sampled and the greedy policy average this much.
        validate_every: Updates between greedy validations. The best validated weights are kept.
        latency_steps: How late a stateful policy acts. By default, as late as on the chip.
        gradient_moves: Cut a stateful policy's gradient after this many environment steps, and keep its
            state. By default the gradient flows through the whole episode.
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
    gradient_moves: int | None = None
    max_gradient_norm: float = MAX_GRADIENT_NORM

    def __post_init__(self) -> None:
        require_count(self, "episodes")
        _require_policy_settings(self)

    @property
    def validation_episodes(self) -> int:
        return max(self.episodes, MIN_VALIDATION_EPISODES)


@dataclass(frozen=True, kw_only=True)
class PPOSettings:
    """PPO with generalised advantage estimation. Fields that `ReinforceSettings` has mean the same.

    Attributes:
        updates: The most rollouts to learn from.
        rollout_steps: Whole episodes are played until they make this many environment steps.
        epochs: Steps of Adam on each rollout, each on all of it.
        linear_decay: Whether both learning rates fall to zero over `updates`.
        reward_scale: Multiplies the rewards that the critic learns.
        critic_hidden: The widths of the critic, which has its own optimiser and its own gradient limit.
    """

    updates: int = 500
    rollout_steps: int = 2048
    epochs: int = 10
    learning_rate: float = 4e-3
    critic_learning_rate: float = 3e-3
    linear_decay: bool = True
    discount: float = 0.995
    gae_lambda: float = 0.95
    clip: float = 0.2
    entropy_weight: float = 0.01
    reward_scale: float = 0.05
    max_gradient_norm: float = 0.5
    critic_hidden: tuple[int, ...] = (64, 64)
    target_return: float | None = None
    validate_every: int = 20
    validation_episodes: int = 32
    latency_steps: int | None = None
    gradient_moves: int | None = None
    seed: int = 0
    device: str = "cpu"

    def __post_init__(self) -> None:
        require_count(self, "rollout_steps", "epochs", "validation_episodes")
        require_number(self, "critic_learning_rate", "clip", "reward_scale", above=0)
        require_between(self, "gae_lambda", high=1)
        require_between(self, "entropy_weight")
        if not (isinstance(self.critic_hidden, tuple) and self.critic_hidden):
            raise InputError(f"critic_hidden must be widths such as (64, 64), not {self.critic_hidden!r}")
        _require_policy_settings(self)


PolicySettings = ReinforceSettings | PPOSettings


def _require_policy_settings(settings: PolicySettings) -> None:
    require_count(settings, "updates", "validate_every", *_given(settings, "gradient_moves"))
    require_count(settings, "seed", *_given(settings, "latency_steps"), least=0)
    require_number(settings, "learning_rate", "max_gradient_norm", above=0)
    require_number(settings, *_given(settings, "target_return"))
    require_between(settings, "discount", high=1)


def _given(settings: object, *names: str) -> list[str]:
    return [name for name in names if getattr(settings, name) is not None]
