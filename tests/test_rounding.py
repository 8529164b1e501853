"""Compensated rounding, against its definition."""

import numpy as np
import pytest

from neurodyn_exporters.wiring import Wiring
from neurodyn_hw_targets.rounding import Connection, Grid


def test_a_layer_of_several_blocks_is_rounded_as_optimal_brain_surgery_would():
    """Round one input's weights, move the others to the least squared error given that, and repeat."""
    rng, grid = np.random.default_rng(0), Grid(2, -254, 254, -8, 7)
    signal = rng.normal(size=(900, 40)) @ rng.normal(size=(40, 600))
    wiring = Wiring.dense(rng.normal(0, 40, (3, 600)))
    connection = Connection(wiring, signal, grid)
    (part,), noise = connection.rounded(wiring.kernel, grid, 0)

    weights, inverse = wiring.kernel[0].copy(), np.linalg.inv(connection.moments)
    for k in np.argsort(-np.diag(connection.moments)):
        passed_on = inverse[:, k] / inverse[k, k]
        weights -= np.outer(passed_on, weights[k] - 2 * np.rint(weights[k] / 2))
        inverse -= np.outer(passed_on, inverse[k])
    np.testing.assert_allclose(part.weights[0], weights, atol=1e-6)
    error = (part.weights - wiring.kernel)[0]
    assert noise == pytest.approx(np.sqrt(np.trace(error.T @ connection.moments @ error) / 3))
