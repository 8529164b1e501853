"""NIR files to and from trees of plain values.

`nir.read` follows links, allocates whatever a file declares and refuses files that other tools really
write, so the HDF5 is read here.
"""

import importlib.metadata
import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from neurodyn_exporters.errors import InputError
from neurodyn_exporters.files import PathLike
from neurodyn_exporters.network import MAX_NODES
from neurodyn_exporters.nir_hdf5 import member, require_plain_storage, require_sound_heaps, text_bytes
from neurodyn_exporters.ops import Array, Shape

Record = dict[str, Any]
"""One NIR node: its "type", its fields and its "metadata". A graph has "nodes" and "edges"."""

# Ports, delays and rewritten layers take several NIR nodes for each node of a network.
MAX_FILE_NODES = 4 * MAX_NODES
MAX_EDGES = 4 * MAX_FILE_NODES
MAX_NESTING = 32
MAX_FILE_VALUES = 1 << 28
MAX_FIELDS = 64
MAX_AXES = 16
_MAX_UNCOMPRESSED_VALUES = 512  # The index of a compressed dataset takes more room than these.
_MAX_STRINGS = 8 * MAX_EDGES
_MAX_TEXT_BYTES = 1 << 26
# h5py maps HDF5's complaints about a damaged file onto all of these.
_DAMAGE = (OSError, KeyError, RuntimeError, TypeError, ValueError, OverflowError, MemoryError)


def read_tree(path: PathLike) -> Record:
    """The file's top node, with the metadata that neurodyn uses."""
    if Path(path).is_dir():
        raise InputError("this is a folder, not a NIR file; a run opens with load_run")
    if not Path(path).is_file():
        raise InputError("there is no such file")
    try:
        with h5py.File(path, "r", locking=False) as file:
            if not file.id.links.exists(b"node"):
                raise InputError("this HDF5 file is not NIR: it has no 'node' group")
            require_sound_heaps(file)
            return _Reader().node(file, "node", ())
    except InputError:
        raise
    except _DAMAGE as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"not a readable NIR (HDF5) file; export or copy it again ({cause})") from None


def write_tree(path: Path, tree: Record) -> None:
    """Write what `nir.write` would, except that nodes keep their order."""
    with h5py.File(path, "w") as file:
        _write_members(file, {"version": importlib.metadata.version("nir"), "node": tree})


def _write_members(group: Any, members: Record) -> None:
    for key, value in members.items():
        if isinstance(value, dict):
            _write_members(group.create_group(key, track_order=key == "nodes"), value)
        else:
            large = isinstance(value, np.ndarray) and value.size > _MAX_UNCOMPRESSED_VALUES
            group.create_dataset(key, data=value, compression="gzip" if large else None)


def tree_of(node: Any) -> Record:
    """A `nir` object in the form that `read_tree` gives. The object is not changed."""
    return _record_of(node, 0, itertools.count())


def _record_of(node: Any, depth: int, counter: Iterator[int]) -> Record:
    require_within(next(counter), MAX_FILE_NODES, "nodes")
    record = {**getattr(node, "__dict__", {}), "type": type(node).__name__}
    if not isinstance(record.get("metadata"), dict):  # NIRGraph's default is the class `dict` itself.
        record["metadata"] = {}
    for key in ("input_type", "output_type"):
        declared = record.pop(key, None)
        if record["type"] in ("Input", "Output", "Flatten") and isinstance(declared, dict):
            field = "input_type" if record["type"] == "Flatten" else "shape"
            record.setdefault(field, next(iter(declared.values()), None))
    if record["type"] == "NIRGraph":
        require_within(depth, MAX_NESTING, "levels of nested graphs")
        record["nodes"] = {
            str(name): _record_of(child, depth + 1, counter) for name, child in node.nodes.items()
        }
    return {key: value for key, value in record.items() if value is not None}


def require_within(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise InputError(f"{amount:,} {what} are more than the limit of {limit:,}")


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Blame a ValueError on a node."""
    try:
        with np.errstate(all="ignore"):
            yield
    except ValueError as error:
        raise InputError(f"node {name!r}: {error}") from None


def numbers(record: Record, field: str, default: float | None = None) -> Array:
    """A field as finite floats: float32 if it is stored so, else float64."""
    if field not in record and default is None:
        raise ValueError(f"its field {field!r} is missing")
    value = record.get(field, default)
    array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)  # type: ignore[union-attr]
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{field} must hold real numbers")
    if not array.size or not np.isfinite(array).all():
        raise ValueError(f"{field} is empty or holds NaN or infinity")
    return array if array.dtype == np.float32 else array.astype(np.float64, copy=False)


def integers(record: Record, field: str, count: int | None = None, default: int | None = None) -> Shape:
    """A short field of whole numbers. With `count`, one number stands for that many."""
    values = numbers(record, field, default).ravel()
    if len(values) > MAX_AXES or (values % 1).any() or np.abs(values).max() >= 1 << 31:
        raise ValueError(f"{field} must be at most {MAX_AXES} whole numbers below 2^31")
    if count is not None and len(values) not in (1, count):
        raise ValueError(f"{field} has {len(values)} values instead of {count}")
    return tuple(int(value) for value in np.resize(values, count or len(values)))


def text(record: Record, field: str) -> str | None:
    value = record.get(field)
    return value if isinstance(value, str) else None


class _Reader:
    """Walks one file, counting what it has read against the limits."""

    def __init__(self) -> None:
        self._groups: set[Any] = set()
        self._nodes = 0
        self._values = 0
        self._strings = 0
        self._text_bytes = 0

    def node(self, parent: Any, key: str, path: tuple[str, ...]) -> Record:
        with _blaming(path):
            group = self._group(parent, key)
            require_within(len(group), MAX_FIELDS, "fields")
            keys = list(group)
            record = self._values_of(group, [key for key in keys if key not in ("nodes", "metadata")])
            record["metadata"] = self._metadata(group) if "metadata" in keys else {}
            if "nodes" not in keys:
                return record
            require_within(len(path), MAX_NESTING, "levels of nested graphs")
            children = self._group(group, "nodes")
            self._nodes += len(children)
            require_within(self._nodes, MAX_FILE_NODES, "nodes")
        record["nodes"] = {str(key): self.node(children, key, (*path, str(key))) for key in children}
        return record

    def _metadata(self, node: Any) -> Record:
        group = self._group(node, "metadata")
        keys = [key for key in group if key == "dt" or str(key).startswith("neurodyn_")]
        require_within(len(keys), MAX_FIELDS, "metadata fields")
        return self._values_of(group, keys)

    def _values_of(self, group: Any, keys: list[str]) -> Record:
        return {key: value for key in keys if (value := self._value(group, key)) is not None}

    def _group(self, parent: Any, key: str) -> Any:
        group = member(parent, key)
        if not isinstance(group, h5py.Group):
            raise InputError(f"{key!r} should be an HDF5 group")
        if group.id in self._groups:
            raise InputError(f"{key!r} links to a group that is already in use, as in a cycle of links")
        self._groups.add(group.id)
        return group

    def _value(self, parent: Any, key: str) -> Any:
        """A dataset's numbers or text. No field is a group, so one that a tool adds is skipped."""
        dataset = member(parent, key)
        if not isinstance(dataset, h5py.Dataset):
            return None
        require_plain_storage(dataset, key)
        size = max(dataset.size or 0, math.prod(dataset.chunks or ()))
        self._values += size
        require_within(self._values, MAX_FILE_VALUES, f"values in the file, counting {key!r},")
        if dataset.shape is None:
            return np.zeros(0)
        if dataset.dtype.kind in "biuf":
            return dataset[()]
        if h5py.check_string_dtype(dataset.dtype) is None:
            raise InputError(f"{key!r} holds neither real numbers nor text")
        self._strings += size
        require_within(self._strings, _MAX_STRINGS, f"strings in the file, counting {key!r},")
        self._text_bytes += text_bytes(dataset)
        require_within(self._text_bytes, _MAX_TEXT_BYTES, f"bytes of text in the file, counting {key!r},")
        return dataset.asstr("utf-8", "replace")[()]


@contextmanager
def _blaming(path: tuple[str, ...]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"node {'.'.join(path)!r}: {error}" if path else str(error)) from None
