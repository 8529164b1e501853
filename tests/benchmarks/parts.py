"""Running a section's parts by name, and the third-party data that some of them need."""

import os
import sys
from functools import wraps
from pathlib import Path

DATA = Path(os.environ.get("NEURODYN_REFERENCE_DATA", "no reference data"))


def needs_data(part):
    @wraps(part)
    def skipped():
        print(f"\nSkipped {part.__name__}: NEURODYN_REFERENCE_DATA is not set.")

    return part if DATA.is_dir() else skipped


def run_parts(*parts):
    """Those that the command line names, or all."""
    by_name = {part.__name__: part for part in parts}
    if unknown := set(sys.argv[1:]) - set(by_name):
        sys.exit(f"no part is called {min(unknown)!r}; choose from {', '.join(by_name)}")
    for name in sys.argv[1:] or by_name:
        by_name[name]()
