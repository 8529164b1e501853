"""One view of arrays and datasets, read a batch at a time."""

import copy
import math
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from neurodyn_exporters.errors import InputError
from neurodyn_exporters.ops import Array
from neurodyn_exporters.simulator import as_array

BATCH_VALUES = 1 << 23
MAX_LOOKED_UP = 1000


class Batch(NamedTuple):
    """Attributes:
    x: Finite float32 values. Short sequences end in zeros.
    y: Class indices, if there are labels.
    lengths: Each sequence's own length, if they differ.
    """

    x: Array
    y: Array | None
    lengths: Array | None


class Samples:
    """Samples-first data: an array, or anything with `len` and indexing that gives x or (x, label)."""

    def __init__(self, x: Any, y: Any = None) -> None:
        if type(x).__module__.startswith("pandas"):
            x = x.to_numpy()
        if not (hasattr(x, "__len__") and hasattr(x, "__getitem__")) or isinstance(x, str | bytes | dict):
            hint = "; give its .dataset" if hasattr(x, "dataset") else ""
            raise InputError(
                f"data must be an array or a dataset with len() and indexing, not {_kind(x)}{hint}"
            )
        self._is_array = hasattr(x, "shape") and hasattr(x, "dtype")
        if (self._is_array and (len(x.shape) < 2 or 0 in x.shape)) or not len(x):
            shape = tuple(x.shape) if self._is_array else (0,)
            raise InputError(f"data has shape {shape}; it must be (samples, ...) with no empty axis")
        self._x, self._y = x, None if y is None else as_labels(y)
        if self._y is not None and len(self._y) != len(x):
            raise InputError(f"there are {len(x)} samples but {len(self._y)} labels")
        self._paired = not self._is_array and _is_pair(x[0])
        self.rows: Array = np.arange(len(x))

    @classmethod
    def of(cls, data: Any) -> "Samples":
        """From x or (x, y)."""
        if isinstance(data, Samples):
            return data
        return cls(*data) if isinstance(data, tuple) and len(data) == 2 else cls(data)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def labelled(self) -> bool:
        return self._y is not None or self._paired

    @property
    def labels(self) -> Array | None:
        """All the labels, where they are known without reading the samples."""
        return None if self._y is None else self._y[self.rows]

    def subset(self, positions: Array | slice) -> Self:
        part = copy.copy(self)
        part.rows = self.rows[positions]
        return part

    def split(self, fraction: float, seed: int, most: int | None = None) -> tuple[Self, Self]:
        """The rest and a held-out `fraction`, each shuffled, and stratified where the labels are known."""
        if len(self) < 2 or not 0 < fraction < 1:
            raise InputError(f"cannot hold out a fraction {fraction} of {len(self)} sample(s)")
        rng = np.random.default_rng(seed)
        order = rng.permutation(len(self))
        if (labels := self.labels) is not None:
            order = order[np.argsort(labels[order], kind="stable")]
        count = int(np.clip(round(fraction * len(self)), 1, min(most or len(self), len(self) - 1)))
        held = ((np.arange(count) + 0.5) * len(self) / count).astype(int)
        rest = np.delete(order, held)
        return self.subset(rng.permutation(rest)), self.subset(rng.permutation(order[held]))

    def read(self, positions: Array | slice = slice(None)) -> Batch:
        rows = self.rows[positions]
        batch = Batch(self._take(rows), None, None) if self._is_array else self._collate(rows)
        if not np.isfinite(batch.x).all():
            first = np.argwhere(~np.isfinite(batch.x))[0]
            raise InputError(
                f"sample {rows[first[0]]} holds NaN or infinity at index {tuple(first[1:].tolist())}; "
                "fill it in or remove the sample"
            )
        return batch if self._y is None else batch._replace(y=self._y[rows])

    def count_within(self, values: int) -> int:
        """How many samples like the first hold that many values; at least one."""
        return max(1, values // self.read(slice(1)).x.size)

    def batches(self, size: int | None = None) -> Iterator[Batch]:
        size = size or self.count_within(BATCH_VALUES)
        return (self.read(slice(start, start + size)) for start in range(0, len(self), size))

    def share_in(self, other: "Samples") -> float:
        """The share of these samples that `other` holds too, from at most 1,000 evenly spaced ones."""
        probes = list(self.subset(slice(None, None, math.ceil(len(self) / MAX_LOOKED_UP)))._hashes())
        found = set(probes).intersection(other._hashes())
        return sum(probe in found for probe in probes) / len(probes)

    def _hashes(self) -> Iterator[int]:
        return (hash(sample.tobytes()) for batch in self.batches() for sample in batch.x)

    def _take(self, rows: Array) -> Array:
        if isinstance(self._x, np.ndarray):
            return as_array(self._x[rows])
        ascending, inverse = np.unique(rows, return_inverse=True)  # HDF5 takes no other order
        return as_array(self._x[ascending])[inverse]

    def _collate(self, rows: Array) -> Batch:
        items = [self._x[int(row)] for row in rows]
        xs = [_sample(item[0] if self._paired else item, row) for item, row in zip(items, rows, strict=True)]
        y = as_labels([item[1] for item in items]) if self._paired and self._y is None else None
        lengths = np.array([len(x) for x in xs])
        padded = np.zeros((len(xs), lengths.max(), *xs[0].shape[1:]), np.float32)
        for row, x, slot in zip(rows, xs, padded, strict=True):
            if x.shape[1:] != slot.shape[1:] or (x.ndim == 1 and len(x) != lengths[0]):
                raise InputError(
                    f"sample {row} has shape {x.shape} but sample {rows[0]} has {xs[0].shape}; "
                    "only the time axis may differ"
                )
            slot[: len(x)] = x
        return Batch(padded, y, lengths if np.ptp(lengths) else None)


def as_labels(y: Any) -> Array:
    """Class indices, from whole numbers as (samples,) or (samples, 1), or from one-hot rows."""
    labels = label_column(y)
    if labels.dtype.kind not in "biuf":
        raise InputError(f"labels must be class indices, not {str(labels[0])!r}; number the classes from 0")
    with np.errstate(invalid="ignore"):
        indices = labels.astype(np.int64)
    if (wrong := (indices != labels) | (indices < 0)).any():
        raise InputError(f"the label {labels[wrong][0]} is not a class index; number the classes from 0")
    return indices


def label_column(y: Any) -> Array:
    labels = np.asarray(y.detach().cpu() if hasattr(y, "detach") else y)
    if labels.ndim == 2 and labels.shape[1] == 1:
        return labels[:, 0]
    if labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all():
        return np.asarray(labels.argmax(axis=1))
    if labels.ndim != 1:
        raise InputError(f"labels have shape {labels.shape}; give one class for each sample")
    return labels


def _is_pair(item: Any) -> bool:
    """Whether this is (x, label), rather than a list of two features or two frames."""
    return (
        isinstance(item, tuple | list)
        and len(item) == 2
        and np.ndim(item[0]) > 0
        and (isinstance(item, tuple) or np.ndim(item[1]) == 0)
    )


def _sample(item: Any, row: int) -> Array:
    if isinstance(item, tuple) and len(item) == 1:
        item = item[0]
    if getattr(getattr(item, "dtype", None), "names", None):
        raise InputError(f"sample {row} is a list of events; bin it into frames, as Tonic's ToFrame does")
    if np.ndim(item) == 0 or not (x := as_array(item)).size:
        raise InputError(f"sample {row} must be a non-empty array, not {_kind(item)}")
    return x


def _kind(value: object) -> str:
    return f"a {type(value).__name__}"
