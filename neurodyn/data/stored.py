"""Arrays that stay on disk, so that memory does not grow with the number of samples."""

import copy
import math
import tempfile
import weakref
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np

from neurodyn_exporters.errors import InputError
from neurodyn_exporters.ops import Array, Shape

MAX_BYTES_IN_MEMORY = 1 << 26


class StoredArray:
    """A read-only array in an open file, which it owns. Indexing copies the samples asked for."""

    def __init__(
        self, file: Any, shape: Shape, dtype: np.dtype[Any], offset: int = 0, order: Literal["C", "F"] = "C"
    ) -> None:
        self.shape, self.dtype, self._file, self._offset, self._order = shape, dtype, file, offset, order
        self._stored_shape = shape
        self._owner: StoredArray | None = None
        weakref.finalize(self, file.close)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Array:
        # Mapping afresh lets the pages go again, which one lasting map would not.
        mapped = np.memmap(self._file, self.dtype, "r", self._offset, self._stored_shape, self._order)
        return np.array(mapped[index]).reshape(-1, *self.shape[1:])

    def reshape(self, shape: Shape) -> "StoredArray":
        """The same samples, each under another shape."""
        view = copy.copy(self)
        view.shape, view._owner = shape, self
        return view

    def loaded_if_small(self) -> "Array | StoredArray":
        return self[...] if math.prod(self.shape) * self.dtype.itemsize <= MAX_BYTES_IN_MEMORY else self


def spool(chunks: Iterable[bytes]) -> tuple[Any, int]:
    """An open, nameless temporary file of the chunks, and its size in bytes."""
    file = tempfile.TemporaryFile()  # noqa: SIM115 (the caller's StoredArray closes it)
    try:
        for chunk in chunks:
            try:
                file.write(chunk)
                file.flush()
            except OSError as error:
                raise InputError(
                    f"cannot unpack data into {tempfile.gettempdir()}: {error.strerror}; set TMPDIR elsewhere"
                ) from None
    except BaseException:
        file.close()
        raise
    return file, file.tell()
