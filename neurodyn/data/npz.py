"""Samples in NumPy's .npz archives. Nothing is ever unpickled."""

import math
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np
from numpy.lib import format as npy

from neurodyn.data.samples import Samples, label_column
from neurodyn.data.stored import MAX_BYTES_IN_MEMORY, StoredArray, spool
from neurodyn.data.table import listing
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.ops import Array, Shape

CHUNK_BYTES = 1 << 22
ZIP_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and the extra field
DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    tokenize.TokenError,
    EOFError,
    ValueError,
    RuntimeError,
    SyntaxError,
)


def read_samples(path: Path) -> tuple[Array | StoredArray, Array | None]:
    """The arrays `x` and, if it is there, `y`. A large `x` stays on disk."""
    with _open(path) as archive:
        names = {name.removesuffix(".npy").lower(): name for name in archive.namelist()}
        if "x" not in names or ("y" not in names and names.keys() & {"label", "labels", "target", "targets"}):
            held = listing(list(names)) or "nothing"
            raise InputError(f"{path} holds {held}; save it with np.savez(path, x=samples, y=labels)")
        x = _member(path, archive, names["x"])
        y = _whole(path, archive, names["y"]) if "y" in names else None
    if len(x.shape) < 2 or x.dtype.kind not in "biuf":
        raise InputError(f"{path}: x is {x.dtype} of shape {x.shape}; it must be numbers, (samples, ...)")
    if y is not None and y.shape[:1] != x.shape[:1]:
        raise InputError(f"{path}: x has {len(x)} samples but y has shape {y.shape}")
    return x, None if y is None else label_column(y)


def read_arrays(path: Path) -> dict[str, Array]:
    with _open(path) as archive:
        return {name.removesuffix(".npy"): _whole(path, archive, name) for name in archive.namelist()}


def write_arrays(path: Path, arrays: dict[str, Any]) -> None:
    np.savez(path, **arrays)


def write_samples(path: Path, samples: Samples) -> None:
    """Write labelled samples of one shape as float32, a batch at a time."""
    shape = (len(samples), *samples.read(slice(1)).x.shape[1:])
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        with archive.open("x.npy", "w", force_zip64=True) as file:
            npy.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
            for batch in samples.batches():
                file.write(batch.x.astype("<f4", copy=False).tobytes())
        with archive.open("y.npy", "w") as file:
            npy.write_array(file, np.asarray(samples.labels), allow_pickle=False)


@contextmanager
def _open(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except DAMAGE as error:
        raise InputError(
            f"{path} is not a whole .npz file ({' '.join(str(error).split())[:80]}); save it again"
        ) from None


def _whole(path: Path, archive: zipfile.ZipFile, name: str) -> Array:
    return np.asarray(_member(path, archive, name)[...])


def _member(path: Path, archive: zipfile.ZipFile, name: str) -> Array | StoredArray:
    entry = archive.getinfo(name)
    with archive.open(entry) as file:
        shape, order, dtype = _header(file)
        if dtype.hasobject:
            raise InputError(
                f"{path}: {name} holds Python objects, which need pickle; save a plain array of numbers or "
                "text, padding sequences to one length"
            )
        size = math.prod(shape) * dtype.itemsize
        if not size or min(shape, default=1) < 0 or size != entry.file_size - file.tell():
            raise InputError(f"{path}: {name} is empty, or does not hold its stated shape {shape}")
        if size <= MAX_BYTES_IN_MEMORY:
            return np.frombuffer(file.read(), dtype).reshape(shape, order=order)
        if entry.compress_type == zipfile.ZIP_STORED:
            return _in_place(path, entry, file.tell(), (shape, order, dtype))
        unpacked, written = spool(iter(lambda: file.read(CHUNK_BYTES), b""))
        stored = StoredArray(unpacked, shape, dtype, 0, order)
        if written != size:
            raise EOFError(f"{name} ends early")
        return stored


Header = tuple[Shape, Literal["C", "F"], np.dtype[Any]]


def _header(file: IO[bytes]) -> Header:
    read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, fortran, dtype = read(file)
    return shape, "F" if fortran else "C", dtype


def _in_place(path: Path, entry: zipfile.ZipInfo, header_bytes: int, header: Header) -> StoredArray:
    with path.open("rb") as file:
        file.seek(entry.header_offset)
        start = entry.header_offset + ZIP_HEADER.size + sum(ZIP_HEADER.unpack(file.read(ZIP_HEADER.size)))
    if start + entry.file_size > path.stat().st_size:
        raise EOFError(f"{entry.filename} ends early")
    shape, order, dtype = header
    return StoredArray(path.open("rb"), shape, dtype, start + header_bytes, order)
