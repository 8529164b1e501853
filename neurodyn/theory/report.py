"""The bounds for one network, as text and as JSON."""

import json
import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from neurodyn.tables import Table, counted, jsonable
from neurodyn.theory.bounds import ASSUMPTION, GeneralisationBound, OutputBound
from neurodyn.theory.estimate import RademacherEstimate
from neurodyn.theory.held_out import HeldOutBound
from neurodyn.theory.magnitude import Magnitude
from neurodyn.theory.rates import GrowthRates, Rate

FROM_NORMS = "the paper's N_f, from the norms"
NOT_FOR_CONTROL = (
    "The Rademacher bounds do not apply to a policy: they need independent training samples, and a policy "
    "chooses what it is trained on."
)
_KEYS = (
    "output_bound",
    "rademacher",
    "rademacher_dudley",
    "rademacher_printed",
    "generalisation",
    "generalisation_printed",
    "generalisation_samples_needed",
    "norm_bound",
    "norm_bound_printed",
    "norm_bound_claimed",
)


@dataclass(frozen=True, repr=False)
class BoundReport:
    """What `neurodyn bound` prints.

    Attributes:
        generalisation: Theorem 1, whose `rademacher` has the sizes. None for a policy.
        basis: Where its N_f came from.
        norms: The depth and norms, where they are known, with the paper's N_f for them.
        held_out: For the network in `target`'s fixed point. A policy's errors are short returns.
        min_return: The return below which an episode counts as an error.
    """

    generalisation: GeneralisationBound | None
    basis: str = "given"
    norms: OutputBound | None = None
    held_out: HeldOutBound | None = None
    target: str | None = None
    min_return: float | None = None
    estimate: RademacherEstimate | None = None

    @property
    def rates(self) -> tuple[Rate, ...]:
        """The rows of Table 1, if the norms are known."""
        if self.generalisation is None or (norms := self.norms) is None:
            return ()
        sizes = self.generalisation.rademacher
        return GrowthRates(
            sizes.steps, sizes.width, sizes.samples, norms.depth, norms.weight_norm, norms.tau_m
        ).rows

    def rates_table(self) -> Table:
        rows = [(rate.study, f"{rate.value:.3g}", rate.quantity, rate.formula) for rate in self.rates]
        return Table(("Growth rate", "With constants of 1", "Of", "Formula"), rows, text=2)

    def as_dict(self) -> dict[str, Any]:
        """A number beyond a float's range is None, and `logs` has every one's sign and natural logarithm."""
        values = self._magnitudes()
        return {
            **dict.fromkeys(_KEYS),
            **{name: _plain(value) for name, value in values.items()},
            **self._theorem_facts(),
            "logs": {name: _logged(value) for name, value in values.items()},
            "depth": self.norms and self.norms.depth,
            "norms": self.norms and asdict(self.norms),
            "held_out": self.held_out and self.held_out.as_dict(),
            "target": self.target,
            "min_return": self.min_return,
            "estimate": self.estimate and self.estimate.as_dict(),
            "rates": [{**rate._asdict(), "value": _logged(rate.value)} for rate in self.rates],
        }

    def to_json(self) -> str:
        return json.dumps(jsonable(self.as_dict()), indent=1, default=lambda number: number.item())

    def __repr__(self) -> str:
        return "\n\n".join(self._paragraphs())

    def _magnitudes(self) -> dict[str, Magnitude]:
        if (theorem := self.generalisation) is None:
            return {}
        bound, norms = theorem.rademacher, self.norms
        values = (
            *(Magnitude.of(bound.output_bound), bound.corrected, bound.dudley, bound.printed),
            *(theorem.corrected, theorem.printed, theorem.samples_needed),
            *((norms.corrected, norms.printed, norms.claimed()) if norms else (None, None, None)),
        )
        return {name: value for name, value in zip(_KEYS, values, strict=True) if value is not None}

    def _theorem_facts(self) -> dict[str, Any]:
        theorem = self.generalisation
        bound = theorem and theorem.rademacher
        of_bound = ("vacuous", "samples_needed", "steps", "width", "samples")
        of_theorem = ("training_loss", "loss_bound", "lipschitz", "confidence")
        return {
            **{name: getattr(bound, name, None) for name in of_bound},
            **{name: getattr(theorem, name, None) for name in of_theorem},
            "generalisation_vacuous": theorem and theorem.vacuous,
            "output_bound_basis": theorem and self.basis,
            "note": ASSUMPTION if theorem else NOT_FOR_CONTROL,
        }

    def _paragraphs(self) -> Iterator[str]:
        if self.held_out is not None:
            yield f"In simulated fixed point on {self.target}: {self._held_out_claim(self.held_out)}."
        if self.estimate is not None:
            yield f"Rademacher complexity by fitting random signs, with N_f = 1: {self.estimate}."
        if (theorem := self.generalisation) is None:
            yield NOT_FOR_CONTROL
            return
        yield "\n".join(self._sizes(theorem))
        yield str(Table(("Bound", "Corrected", "As printed", ""), list(self._rows(theorem)), text=1))
        yield f"{ASSUMPTION}\nThe printed forms are wrong, and are here only for comparison."

    def _held_out_claim(self, bound: HeldOutBound) -> str:
        if self.min_return is None:
            return str(bound)
        return (
            f"at most {bound.upper:.2%} of episodes return less than {self.min_return:.6g}, with "
            f"{bound.confidence * 100:.10g}% confidence ({bound.errors:,} of {bound.samples:,} held-out "
            "episodes did; exact binomial bound)"
        )

    def _sizes(self, theorem: GeneralisationBound) -> Iterator[str]:
        bound = theorem.rademacher
        yield (
            f"{bound.steps:,.10g} steps, width {bound.width:,}, {counted(bound.samples, 'training sample')}, "
            f"output bound {Magnitude.of(bound.output_bound):.4g} ({self.basis})."
        )
        if (norms := self.norms) is not None:
            yield (
                f"Depth {norms.depth:,}, weight norm {norms.weight_norm:.4g}, input norm "
                f"{norms.input_norm:.4g}, tau_m {norms.tau_m:.4g} steps."
            )
        yield (
            f"A {theorem.lipschitz:g}-Lipschitz loss from 0 to {theorem.loss_bound:g}, at "
            f"{theorem.training_loss:.4g} in training; {theorem.confidence * 100:.10g}% confidence."
        )

    def _rows(self, theorem: GeneralisationBound) -> Iterator[tuple[str, str, str, str]]:
        bound = theorem.rademacher
        for name, row in (("Rademacher complexity", bound), ("Expected loss", theorem)):
            yield (
                name,
                f"{row.corrected:.4g}",
                f"{row.printed:.4g}",
                _verdict(row.vacuous, row.samples_needed),
            )
        if (norms := self.norms) is not None:
            claim = f"the paper claims a rate of {norms.claimed():.4g}"
            yield "N_f from the norms", f"{norms.corrected:.4g}", f"{norms.printed:.4g}", claim


def _verdict(vacuous: bool, needed: int | Magnitude | None) -> str:
    if needed is None:
        return "vacuous at any sample size"
    count = f"{needed:,}" if isinstance(needed, int) and needed < 10**12 else f"{needed:.4g}"
    return f"vacuous until {count} samples" if vacuous else f"informative from {count} samples"


def _plain(value: Magnitude) -> float | None:
    """None where a float would overflow, or round to zero. 15 digits hide the logarithm's rounding."""
    number = float(value)
    return float(f"{number:.15g}") if math.isfinite(number) and (number or not value.sign) else None


def _logged(value: Magnitude) -> dict[str, float | None]:
    return {"sign": value.sign, "ln": value.log if value.sign else None}
