"""Checks that keep the HDF5 library from reading other files, and from hanging on a damaged one.

Damage raises OSError, as it does in h5py.
"""

import mmap
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from neurodyn_exporters.errors import InputError

_FILTERS = {
    getattr(h5py.h5z, f"FILTER_{name}")
    for name in ("DEFLATE", "LZF", "SZIP", "SHUFFLE", "FLETCHER32", "SCALEOFFSET", "NBIT")
}


def member(parent: Any, key: str | bytes) -> Any:
    link = parent.id.links.get_info(key.encode() if isinstance(key, str) else key)
    if link.type != h5py.h5l.TYPE_HARD:
        raise InputError(f"{key!r} is a soft or external link; a NIR file must hold its own data")
    return parent[key]


def require_plain_storage(dataset: Any, key: str) -> None:
    storage = dataset.id.get_create_plist()
    if storage.get_layout() == h5py.h5d.VIRTUAL or storage.get_external_count():
        raise InputError(f"{key!r} is stored in another file; a NIR file must hold its own data")
    if any(storage.get_filter(index)[0] not in _FILTERS for index in range(storage.get_nfilters())):
        raise InputError(f"{key!r} needs an HDF5 plug-in; write it again with gzip or no compression")
    if dataset.chunks and len(dataset.chunks) != dataset.ndim:
        raise OSError(f"the chunks of {dataset.name!r} do not match its shape")


def text_bytes(dataset: Any) -> int:
    """What HDF5 will allocate for a dataset of strings: it believes the length that each one declares."""
    offset = dataset.id.get_offset()
    if dataset.dtype.kind != "O" or offset is None or not dataset.id.get_storage_size():
        return int(dataset.size * dataset.dtype.itemsize)
    file = dataset.file
    address_bytes, _ = file.id.get_create_plist().get_sizes()
    entry = np.dtype([("length", "<u4"), ("place", f"V{address_bytes + 4}")])
    return int(np.fromfile(file.filename, entry, dataset.size, offset=offset)["length"].sum())


def require_sound_heaps(file: Any) -> None:
    """HDF5 loops for ever, deaf to Ctrl-C, on a heap of strings whose entries' lengths are damaged."""
    _, length_bytes = file.id.get_create_plist().get_sizes()
    with Path(file.filename).open("rb") as raw, mmap.mmap(raw.fileno(), 0, access=mmap.ACCESS_READ) as data:
        at = 0
        while (start := data.find(b"GCOL\x01", at)) >= 0:
            at = _walk_heap(data, start, length_bytes)


def _walk_heap(data: mmap.mmap, start: int, length_bytes: int) -> int:
    """A heap and its entries have a length at byte 8. Entry 0 is free space and counts its own header."""

    def length(at: int) -> int:
        return int.from_bytes(data[at + 8 : at + 8 + length_bytes], "little")

    header = _aligned(8 + length_bytes)
    at, end = start + header, start + length(start)
    while at + header <= end <= len(data):
        step = header + _aligned(length(at)) if any(data[at : at + 2]) else length(at)
        if not 0 < step <= end - at:
            raise OSError(f"the strings at byte {at} are damaged")
        at += step
    return at


def _aligned(size_bytes: int) -> int:
    return -(-size_bytes // 8) * 8
