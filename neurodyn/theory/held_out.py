"""The exact binomial bound on a classifier's error, from samples that played no part in making it."""

from dataclasses import dataclass

from scipy.special import betaincinv

from neurodyn.validation import require_count, require_number
from neurodyn_exporters.errors import InputError

CONFIDENCE = 0.95


def require_confidence(owner: object) -> None:
    require_number(owner, "confidence")
    if not 0 < (confidence := vars(owner)["confidence"]) < 1:
        raise InputError(
            f"{type(owner).__name__}: confidence must be between 0 and 1, such as 0.95, not {confidence!r}"
        )


@dataclass(frozen=True)
class HeldOutBound:
    """The one-sided Clopper-Pearson bound for `errors` mistakes on `samples` held-out samples.

    It needs only that the samples are independent draws from the data to come, and that they were not used
    to train, calibrate or choose the network.
    """

    errors: int
    samples: int
    confidence: float = CONFIDENCE

    def __post_init__(self) -> None:
        require_count(self, "errors", least=0)
        require_count(self, "samples")
        require_confidence(self)
        if self.errors > self.samples:
            raise InputError(
                f"HeldOutBound: errors must be at most {self.samples} samples, not {self.errors}"
            )

    @property
    def error(self) -> float:
        return self.errors / self.samples

    @property
    def upper(self) -> float:
        """The error rate p at which P(Binomial(samples, p) <= errors) = 1 - confidence."""
        if self.errors == self.samples:
            return 1.0
        return float(betaincinv(self.errors + 1, self.samples - self.errors, self.confidence))

    def as_dict(self) -> dict[str, float]:
        counts = {"errors": int(self.errors), "samples": int(self.samples)}
        return {**counts, "error": self.error, "upper": self.upper, "confidence": self.confidence}

    def __str__(self) -> str:
        return (
            f"error at most {self.upper:.2%} with {self.confidence * 100:.10g}% confidence "
            f"({self.errors:,} of {self.samples:,} held-out samples wrong; exact binomial bound)"
        )
