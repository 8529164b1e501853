"""The score as one number format at a time gets narrower."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from neurodyn.checking.scoring import per_sample
from neurodyn.progress import progress
from neurodyn.subject import Subject, target_for
from neurodyn.tasks.task import Task
from neurodyn_exporters.errors import CompileError, InputError
from neurodyn_exporters.files import PathLike, atomic_write
from neurodyn_hw_targets.compiler import HEADROOM, compile
from neurodyn_hw_targets.emulator import Emulator
from neurodyn_hw_targets.target import Target

BITS = {"weight": (2, 3, 4, 5, 6, 8), "leak": (1, 2, 3, 4, 6, 8, 12), "threshold": (1, 2, 3, 4, 6, 8, 12, 17)}


@dataclass(frozen=True)
class Sweep:
    """`scores` maps "weight", "leak" and "threshold" to the score by bits; None if it cannot compile."""

    metric: str
    baseline: float
    scores: dict[str, dict[int, float | None]]

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the plot as a PNG file."""
        image = self._repr_png_()
        with atomic_write(path, overwrite=overwrite) as draft:
            draft.write_bytes(image)

    def _repr_png_(self) -> bytes:
        from neurodyn.checking.figures import sweep_figure
        from neurodyn.pages import png

        return png(sweep_figure(self))

    def __str__(self) -> str:
        def cell(bits: int, score: float | None) -> str:
            return f"{bits}: {'refused' if score is None else format(score, '.4g')}"

        rows = (
            f"{kind} bits".ljust(16) + "  ".join(cell(*item) for item in row.items())
            for kind, row in self.scores.items()
        )
        return "\n".join([f"Fixed-point {self.metric} by width (float: {self.baseline:.4g})", *rows])


def precision_sweep(
    subject: Any,
    task: Task | None = None,
    *,
    target: Target | PathLike | None = None,
    bits: Mapping[str, Sequence[int]] = BITS,
    headroom: float = HEADROOM,
    max_steps: int | None = None,
    limit: int | None = None,
) -> Sweep:
    """Compile a model, network or run at each width, and emulate its training condition."""
    if unknown := bits.keys() - BITS.keys():
        raise InputError(f"cannot sweep {min(unknown)!r}; choose from {', '.join(BITS)}")
    checked, chip = Subject.of(subject, task), target_for(subject, target)
    task, calibration = checked.task, checked.calibration()
    baseline = task.evaluate(checked.baseline(), task.conditions[0], limit)

    def score(narrowed: Target) -> float | None:
        try:
            emulator = Emulator(
                compile(checked.network, narrowed, calibration, headroom=headroom, max_steps=max_steps)
            )
        except CompileError:
            return None
        return float(per_sample(task.evaluate(emulator, task.conditions[0], limit), baseline).mean())

    scores: dict[str, dict[int, float | None]] = {kind: {} for kind in bits}
    with progress("precision sweep", sum(map(len, bits.values()))) as tick:
        for kind, widths in bits.items():
            for width in widths:
                scores[kind][width] = score(chip.with_bits(**{kind: width}))
                tick(f"{width}-bit {kind}")
    return Sweep(task.metric, float(per_sample(baseline, baseline).mean()), scores)
