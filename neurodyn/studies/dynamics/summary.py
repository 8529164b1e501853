"""The report: its tables and prose, round the claims and figures."""

from neurodyn.studies.dynamics.curves import curve, lowest, sweeps
from neurodyn.studies.dynamics.figures import figures
from neurodyn.studies.dynamics.published import TABLE_4, TRANSITION
from neurodyn.studies.dynamics.spectral_claims import spectral_claims
from neurodyn.studies.dynamics.table_claims import storage_curve, table_claims
from neurodyn.studies.dynamics.trials import PAPER_WINDOW, WINDOWS, Settings
from neurodyn.studies.results import Results
from neurodyn.studies.statistics import mean_interval
from neurodyn.studies.summary import Summary, Table

INTRODUCTION = (
    'Table 4 and Figure 5 of "Constraint Breeds Generalization": how the damping delta changes the Duffing '
    "encoder's Lyapunov exponents, active information storage (AIS) and power spectrum. Nothing is trained. "
    "A sweep is the spectrum of the x coordinate over delta, at one duration T and number of samples N."
)
DEPARTURES = (
    "Neither the paper nor its code gives the trajectory behind AIS. The window t = 2 to 12 was chosen "
    "because it fits Table 4, so that agreement is a fit and not an independent confirmation.",
    "RK4's step of 0.01 is divided wherever it is inaccurate, which affects the expansive regime.",
    "Perturbations are advanced by a fourth-order Magnus step, where the paper's code holds the Jacobian "
    "fixed during a step.",
    "The paper states Figure 5's claims in words. The rules that test them, in the notes, are ours, and were "
    "set after seeing the curves.",
)
NOTES = (
    "A claim is reproduced if it holds in every column or sweep, and partly if in at least half.",
    "Low frequency: the lowest centroid is at a delta from 1.5 to 2.5, the band that the paper gives for its "
    "AIS minimum. High entropy: at delta = 2 the entropy is in the upper half of the sweep's range. "
    "Raised: among deltas of 0 or more, the entropy is highest above 0 and at or below 2. Dissipative: delta "
    "is 4 or more.",
    "N = 5, which the receptive-field and control experiments use, gives a spectrum of three frequencies.",
    "As in the paper's code, Table 4 starts at (0.1, 0.1, 0.1), the spectra use the one input v = -0.41855, "
    "and the sample rate is taken as N / T. The true rate is (N - 1) / T.",
    "Random starts are uniform in [-1, 1] in each coordinate, and random inputs are uniform in [-1, 1]. The "
    "linear oscillator has beta = gamma = 0; it is critically damped at delta = 2.83. Where it agrees, the "
    "effect is one of damping and needs no nonlinearity. The spectral controls use the deltas of Figure 5a.",
)


def summarise(settings: Settings, results: Results) -> Summary:
    return Summary(
        introduction=INTRODUCTION,
        claims=[*table_claims(settings, results), *spectral_claims(settings, results)],
        tables=[_exponents(settings, results), _storage(results), _spectra(settings, results)],
        figures=figures(settings, results),
        departures=DEPARTURES,
        notes=NOTES,
    )


def _exponents(settings: Settings, results: Results) -> Table:
    ours, sums, long_run = (
        curve(results, name, part="table") for name in ("lambda_max", "lambda_sum", "lambda_max_long")
    )
    rows = [
        (
            f"{delta:g}",
            _published(delta, "lambda_max"),
            f"{value:z.4f}",
            f"{long_run[delta]:z.4f}" if delta in long_run else "",
            f"{results.mean('lambda_max', part='random start', delta=delta):z.2f}",
            _published(delta, "lambda_sum"),
            f"{sums[delta]:z.4f}",
        )
        for delta, value in ours.items()
    ]
    header = (
        "delta",
        "Largest: paper",
        "Ours",
        f"t = {settings.horizon:g}",
        "Random starts",
        "Sum: paper",
        "Ours",
    )
    caption = "Over t = 8 unless stated. The long run is for damped systems only."
    return Table("Table 4: Lyapunov exponents", header, rows, caption)


def _storage(results: Results) -> Table:
    controls = {
        f"t = {window}": storage_curve(results, window) for window in WINDOWS if window != PAPER_WINDOW
    }
    controls["Histogram entropy"] = storage_curve(results, PAPER_WINDOW, "histogram_entropy")
    rows = [
        (
            f"{delta:g}",
            _published(delta, "storage"),
            f"{value:.3f}",
            *(f"{control[delta]:.2f}" for control in controls.values()),
            f"{results.mean('storage', part='random start', delta=delta):.2f}",
        )
        for delta, value in storage_curve(results, PAPER_WINDOW).items()
    ]
    header = ("delta", "Paper", "Ours", *controls, "Random starts")
    caption = (
        f"In bits, over t = {PAPER_WINDOW} unless stated. The classification experiment uses t = 0 to 4."
    )
    return Table("Table 4: active information storage", header, rows, caption)


def _spectra(settings: Settings, results: Results) -> Table:
    names = {"paper value": "The paper's", "random values": "Random", "linear": "Linear oscillator"}
    found = {part: sweeps(results, part) for part in names}
    rows = []
    for duration in sorted(settings.durations):
        for part, name in names.items():
            group = [sweep for sweep in found[part] if sweep.duration == duration and sweep.spans_regimes]
            cells = [
                (lowest(s.centroid), s.centroid[TRANSITION], s.entropy[TRANSITION], max(s.entropy.values()))
                for s in group
            ]
            if cells:
                rows.append((f"{duration:g}", name, *map(_mean, zip(*cells, strict=True))))
    header = (
        "T",
        "Input",
        "Delta of the lowest centroid",
        "Centroid at 2",
        "Entropy at 2",
        "Highest entropy",
    )
    return Table("Spectra and their controls", header, rows, f"At N = {settings.control_steps}.")


def _mean(values: tuple[float, ...]) -> str:
    return f"{values[0]:.3f}" if len(values) == 1 else f"{mean_interval(values):.3f}"


def _published(delta: float, column: str) -> str:
    return f"{getattr(TABLE_4[delta], column):.2f}" if delta in TABLE_4 else ""
