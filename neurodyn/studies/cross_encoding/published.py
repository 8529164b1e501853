"""The paper's figures. Accuracies are in percent, with one for each training encoding of `DELTAS`."""

import numpy as np

from neurodyn.studies.cross_encoding.design import DELTAS
from neurodyn_exporters.ops import Array

ByModel = dict[str, tuple[float, ...]]

TABLE_NUMBERS = {"snn": 5, "average-pool": 6, "last-frame": 7, "lstm": 8, "rnn": 9}

# The diagonals of Tables 5 to 9, and the mean of the rest of each row.
INSIDE: ByModel = {
    "snn": (92.9, 91.7, 95.2, 94.6, 94.7, 94.5, 94.6, 94.2, 94.8, 94.7, 94.5, 94.6),
    "average-pool": (94.9, 95.0, 94.5, 91.1, 92.7, 91.8, 92.0, 87.6, 89.2, 92.1, 88.5, 93.3),
    "last-frame": (92.3, 94.9, 95.0, 94.2, 89.3, 81.5, 73.0, 22.4, 10.6, 89.6, 89.1, 92.7),
    "lstm": (87.6, 89.6, 94.0, 93.5, 93.4, 92.1, 91.9, 89.4, 86.4, 90.2, 89.9, 89.3),
    "rnn": (83.5, 90.6, 94.1, 92.8, 93.0, 87.6, 78.2, 63.7, 26.7, 79.2, 86.1, 86.7),
}
OUTSIDE: ByModel = {
    "snn": (31.3, 32.9, 85.2, 90.1, 91.3, 91.5, 90.2, 89.8, 89.7, 88.0, 88.2, 88.3),
    "average-pool": (26.2, 33.8, 36.2, 62.8, 65.1, 91.4, 91.7, 87.2, 89.1, 91.9, 87.9, 92.7),
    "last-frame": (18.9, 34.2, 59.2, 63.1, 47.8, 48.1, 20.1, 8.8, 10.5, 48.2, 47.6, 49.4),
    "lstm": (47.3, 38.3, 37.2, 37.3, 31.4, 36.5, 40.4, 45.6, 68.0, 68.9, 67.0, 67.8),
    "rnn": (27.1, 32.6, 37.3, 37.1, 26.9, 26.0, 19.1, 11.0, 15.3, 34.7, 39.5, 34.6),
}

FIGURE_1_CORRELATION = -0.962
TABLE_10_CORRELATIONS = (-0.783, -0.602, -0.215)
# Table 11's means by layer, in the order of `scores.CV_REGIMES`.
TABLE_11_CV = ((1.214, 0.716, 0.470), (0.723, 0.524, 0.377), (0.673, 0.475, 0.307))
TABLE_11_ROWS = (2, 8, 2)  # the training encodings in each group


def at(table: ByModel, model: str, deltas: Array) -> Array:
    """A model's figures for these training encodings, with NaN for those that the paper lacks."""
    known = dict(zip(DELTAS, table[model], strict=True))
    return np.array([known.get(delta, np.nan) for delta in deltas])
