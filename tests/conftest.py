import os
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def reference_data():
    """The folder of third-party graphs, chip traces and data sets, which the project does not ship."""
    folder = os.environ.get("NEURODYN_REFERENCE_DATA")
    if not folder:
        pytest.skip("NEURODYN_REFERENCE_DATA does not name the folder of third-party data")
    return Path(folder)


@pytest.fixture(scope="module", autouse=True)
def _forget_neurons():
    """snnTorch's `utils.reset` visits every neuron ever made, and fails on a DeltaLeaky that has not run."""
    yield
    if snntorch := sys.modules.get("snntorch"):
        snntorch.SpikingNeuron.instances.clear()
