"""Data files: an .npz archive or a table."""

import warnings
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from neurodyn.data.delimited import MISSING
from neurodyn.data.npz import read_samples
from neurodyn.data.samples import Samples
from neurodyn.data.stored import StoredArray
from neurodyn.data.table import Columns, Label, class_name, listing, read_table
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.files import PathLike
from neurodyn_exporters.ops import Array

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".data", ".dat")


@dataclass(frozen=True, eq=False)
class DataFile:
    """Attributes:
    x: (samples, ...). A large one stays on disk, and is read by indexing.
    labels: As the file has them, numbers or text; None if it has none.
    columns: For a table, which columns these came from.
    """

    path: Path
    x: Array | StoredArray
    labels: Array | None
    columns: Columns | None = None

    def classes(self) -> tuple[str, ...]:
        """The distinct labels, in numeric order if all are whole numbers and otherwise alphabetically."""
        if self.labels is None:
            raise InputError(f"{self.path} has no labels to train on; save them as y")
        counts: Counter[str] = Counter()
        for label, count in zip(*np.unique(self.labels, return_counts=True), strict=True):
            counts[class_name(label)] += int(count)
        names = set(counts)
        if self.labels.dtype.kind == "f" and (odd := [n for n in names if n in MISSING or "." in n]):
            raise InputError(f"{self.path}: the label {min(odd)} is not a class; use whole numbers or text")
        if not 2 <= len(names) <= max(2, len(self.labels) // 2):
            raise InputError(
                f"{self.path}: {len(self.labels)} samples have {len(names)} distinct label(s); "
                "training needs at least two classes with a few samples each, so check the label column"
            )
        if len(folded := {name.casefold(): name for name in sorted(names)}) < len(names):
            other = min(names - set(folded.values()))
            raise InputError(
                f"{self.path}: the labels {other!r} and {folded[other.casefold()]!r} differ only in case; "
                "spell each class one way"
            )
        if lone := sorted(name for name in names if counts[name] == 1):
            warnings.warn(
                f"{self.path}: only one sample has the label {listing(lone)}; correct it if it is misspelt",
                stacklevel=2,
            )
        numeric = all(name.removeprefix("-").isdecimal() for name in names)
        return tuple(sorted(names, key=int) if numeric else sorted(names, key=str.casefold))

    def indices(self, classes: tuple[str, ...] | None) -> Array | None:
        """Each label's position in `classes`. Without classes, the labels must be the positions."""
        if self.labels is None:
            return None
        distinct, inverse = np.unique(self.labels, return_inverse=True)
        positions = {name.casefold(): i for i, name in enumerate(classes or ())}
        found = [self._index(class_name(label), classes, positions) for label in distinct]
        return np.array(found)[inverse]

    def samples(self, classes: tuple[str, ...] | None) -> Samples:
        return Samples(self.x, self.indices(classes))

    def _index(self, name: str, classes: tuple[str, ...] | None, positions: dict[str, int]) -> int:
        if classes is None and name.isdecimal() and len(name) < 10:
            return int(name)
        if classes is None:
            raise InputError(
                f"{self.path}: the label {name!r} is not an output index, and a network has no class names; "
                "number the classes from 0"
            )
        if name.casefold() not in positions:
            raise InputError(
                f"{self.path}: the label {name!r} was not in training, which had {listing(classes)}"
            )
        return positions[name.casefold()]


def read_data(path: PathLike, label: Label = None, like: Columns | None = None) -> DataFile:
    """Read an .npz file or a table. `label` is a table's label column, by name or position from 0."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path}: no such data file")
    if path.suffix.lower() == ".npz":
        if label is not None:
            raise InputError(f"{path}: an .npz file's labels are its array y; leave out the label column")
        return DataFile(path, *read_samples(path))
    if not path.name.lower().removesuffix(".gz").endswith(TABLE_SUFFIXES):
        raise InputError(
            f"{path}: a data file must be .npz, .csv or .tsv (or .csv.gz); save it as one of them"
        )
    return DataFile(path, *read_table(path, label, like))
