"""The study's text."""

from neurodyn.studies.effects import RULE
from neurodyn.studies.receptive_fields.claims import Measured, claims
from neurodyn.studies.receptive_fields.design import Settings
from neurodyn.studies.receptive_fields.figures import figures
from neurodyn.studies.receptive_fields.tables import tables
from neurodyn.studies.results import Results
from neurodyn.studies.summary import Section, Summary

INTRODUCTION = (
    'Experiment 2 of "Constraint Breeds Generalization" trains a spiking autoencoder on image patches, and '
    "reports that only the Duffing encoder's transition regime, delta = 2, gives it structured filters. That "
    "input is also far weaker than the others, so this study adds controls of matched amplitude."
)
METHOD = Section(
    "Method",
    [
        "RF std, the paper's measure of structure, is the standard deviation of all encoder weights, so it "
        "grows with their scale. Smoothness, the correlation of neighbouring weights, does not. R² is the "
        "share of held-out patches' energy that the network reconstructs, and is 0 if it is silent. Lambda "
        "weighs the spike count in the loss. The expansive, critical, transition and dissipative encodings "
        "have delta = -1.5, 0, 2 and 10.",
        RULE,
        "The ridge is explained by a rank correlation below -0.8. A Lorenz or Thomas control counts only if "
        "its networks reach an R² above 0.01. The dip at delta = 2.6 is measured from the lower of the peaks "
        "on its two sides, between 2 and 3.",
    ],
)
DEPARTURES = (
    "Where the paper and its released code differ, this follows the code. The neurons have no recurrence, a "
    "fixed threshold and beta = 0.9; one table has the model of the paper's text. Patches have zero mean and "
    "unit norm, not the range 0 to 1. Both losses are means, and the sparsity loss includes lambda. The "
    "baseline repeats the patch at all 5 steps.",
    "As in the code, the Duffing encoder has alpha = 1 and beta = 0.2, leaves out t = 0, and averages its "
    "three coordinates. That is why the transition's input is so weak.",
    "Patches are encoded once, in fixed batches. The code's main script encodes every batch anew, so that "
    "its random and Poisson encodings have fresh noise in each epoch.",
    "A dynamical system's start is rounded to 11 significant bits, so that few trajectories need "
    "integrating.",
    "The paper has one unseeded run of each autoencoder. Here each seed has its own patches, initial weights "
    "and batches. Held-out patches are further crops of the same images, and can overlap training patches.",
    "Smoothness, R², the controls and fixed point are additions. The paper judges Figures 2 and 3 by eye.",
)
NOTES = (
    "The Lorenz system is chaotic only from rho = 24.74, so unstructured filters at a lower rho are not due "
    "to chaos.",
    "The paper's block for lambda = 0 has non-zero sparsity losses, which its code would log as exactly 0. "
    "Its losses are close to those for lambda = 1, so that block is a doubtful target.",
    "Table 13 is said to use patches of 96 x 96. A silent network's loss would then be 0.00011, and it is "
    "0.0039 at 16 x 16; the table's are up to 0.0058. Use --set patch_size=96 for the stated size.",
)


def summarise(settings: Settings, results: Results) -> Summary:
    of = Measured(settings, results)
    images = f"All results here are on patches of {results.data['description']}."
    if of.images != "CIFAR-10":
        images += " The paper used CIFAR-10, so the verdicts say whether its effects appear on these images."
    return Summary(
        introduction=f"{INTRODUCTION} {images}",
        claims=claims(of),
        sections=[*_silence(of), *_quantisation(results), METHOD],
        tables=tables(of),
        figures=figures(of),
        departures=DEPARTURES,
        notes=NOTES,
    )


def _silence(of: Measured) -> list[Section]:
    """RF std can be high in a network that reconstructs nothing, which the claims alone would not show."""
    counts = list(filter(None, map(of.silent, of.settings.sparsities)))
    if not counts:
        return []
    highest = max(of.results.rows(), key=lambda row: row["rf_std"])
    text = (
        "Of the eight encodings' autoencoders, these gave no spike on any held-out patch: "
        f"{', '.join(counts)}. Their RF std describes filters that reconstruct nothing. The paper's own "
        "networks are not silent at lambda = 1, but its transition's loss there amounts to an R² of only "
        f"0.05. The highest RF std in this study, {highest['rf_std']:.2f}, belongs to a network with an R² "
        f"of {highest['float_r2']:.2f}."
    )
    return [Section("Silent networks", [text])]


def _quantisation(results: Results) -> list[Section]:
    runs = results.frame()
    if "fixed_r2" not in runs:
        return []
    scored, refused = runs[runs.fixed_r2.notna()], runs[runs.fixed_r2.isna()]
    active = scored[scored.float_spikes > 0]
    lost = active.float_r2 - active.fixed_r2
    text = (
        f"Of the {len(runs)} autoencoders, {len(scored)} were compiled and run in the emulator. Among the "
        f"{len(active)} of those that spiked, quantisation cost a median of {lost.median():.4f} in R², "
        f"and at most {lost.max():.4f}."
    )
    if len(refused):
        text += (
            f" The compiler refused the other {len(refused)}, whose inputs had an RMS of "
            f"{refused.input_rms.min():.2g} or more. results.csv has its reasons."
        )
    return [Section("Fixed point", [text])]
