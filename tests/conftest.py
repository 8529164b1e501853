import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def reference_data():
    """The folder of third-party graphs, chip traces and data sets, which the project does not ship."""
    folder = os.environ.get("NEURODYN_REFERENCE_DATA")
    if not folder:
        pytest.skip("NEURODYN_REFERENCE_DATA does not name the folder of third-party data")
    return Path(folder)
