"""Import this before Lava: it says in one line if Lava is missing, and lets 0.10.0 load on Python 3.11+."""

import dataclasses
import importlib
import sys
from typing import Any

_dataclass: Any = dataclasses.dataclass


def _hashable_byte_encoder(*classes: Any, **options: Any) -> Any:
    """Lava uses this class as a field default, which Python 3.11+ allows only if it is hashable."""
    if classes and getattr(classes[0], "__name__", None) == "ByteEncoder":
        options["unsafe_hash"] = True
    return _dataclass(*classes, **options)


try:
    dataclasses.dataclass = _hashable_byte_encoder
    importlib.import_module("lava.magma.compiler.var_model")
except ImportError as error:
    print(f"error: {sys.executable} cannot import Lava ({error}); install lava-nc==0.10.0", file=sys.stderr)
    sys.exit(2)
finally:
    dataclasses.dataclass = _dataclass
