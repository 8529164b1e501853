"""Natural images from CIFAR-10, STL-10, a folder or scikit-learn's photographs, and patches of them."""

import math
import os
import sys
import tarfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from PIL import Image, ImageOps

from neurodyn_exporters.errors import InputError
from neurodyn_exporters.files import PathLike, cache_folder

Pixels = NDArray[np.float32]

MAX_FILE_BYTES = 2**30
_SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
_PICKLED_CIFAR = ("data_batch_1", "cifar-10-batches-py")
_FLAT = 1e-6  # a patch whose deviation is below this share of its level holds only rounding error
_DRAWS = 8


@dataclass(frozen=True)
class Images:
    """`read(i)` gives image i as (height, width, RGB) in 0..1. `shortest_sides` has one entry per image."""

    name: str
    credit: str
    shortest_sides: Sequence[int]
    read: Callable[[int], Pixels]

    def __len__(self) -> int:
        return len(self.shortest_sides)

    def __repr__(self) -> str:
        return self.description

    @property
    def description(self) -> str:
        """What to print beside any result that rests on these images."""
        return f"{self.name}, {len(self):,} image{'s' * (len(self) != 1)} ({self.credit})"

    def patches(self, count: int = 5000, size: int = 16, *, seed: int = 0) -> Pixels:
        """Random grey crops, (count, size * size), each with zero mean and unit L2 norm.

        Grey is the mean of red, green and blue. Every image that is large enough is as likely as any other,
        and so is every position in it. A flat crop has no unit-norm form, so it is drawn again.
        """
        if count < 1 or size < 2:
            raise InputError(
                f"cannot take {count} patches of side {size}; ask for at least 1, of side 2 or more"
            )
        usable = np.flatnonzero(np.asarray(self.shortest_sides) >= size)
        if not len(usable):
            raise InputError(f"{self.name}: no image is {size} pixels on both sides; use smaller patches")
        rng, kept, drawn = np.random.default_rng(seed), np.empty((0, size * size), np.float32), 0
        for _ in range(_DRAWS):
            more = min(
                math.ceil((count - len(kept)) * (2 * drawn + 1) / (len(kept) + 1)), max(4 * count, 1000)
            )
            kept = np.concatenate([kept, _normalised(self._crops(rng.choice(usable, more), size, rng))])
            drawn += more
            if len(kept) >= count:
                return kept[:count]
        raise InputError(f"{self.name}: nearly all {size}x{size} patches are flat; use images with texture")

    def _crops(self, chosen: NDArray[np.intp], size: int, rng: np.random.Generator) -> Pixels:
        """One crop of each chosen image, with each image decoded once."""
        crops, order = np.empty((len(chosen), size, size), np.float32), np.argsort(chosen, kind="stable")
        for places in np.split(order, np.flatnonzero(np.diff(chosen[order])) + 1):
            windows = sliding_window_view(self.read(int(chosen[places[0]])).mean(axis=2), (size, size))
            top, left = rng.integers(windows.shape[:2], size=(len(places), 2)).T
            crops[places] = windows[top, left]
        return crops.reshape(len(chosen), -1)


def _normalised(crops: Pixels) -> Pixels:
    centred = crops - crops.mean(axis=1, keepdims=True, dtype=np.float64)
    norms = np.linalg.norm(centred, axis=1)
    textured = norms > _FLAT * np.linalg.norm(crops, axis=1)
    patches: Pixels = (centred[textured] / norms[textured, None]).astype(np.float32)
    return patches


@dataclass(frozen=True)
class BinarySet:
    """A training set whose files are runs of records: labels, then a red, a green and a blue plane."""

    name: str
    credit: str
    url: str
    sha256: str
    megabytes: int
    folder: str
    files: tuple[str, ...]
    side: int
    label_bytes: int
    column_major: bool


DATA_SETS = {
    "cifar10": BinarySet(
        name="CIFAR-10",
        credit="training set; Krizhevsky, 2009",
        url="https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",
        sha256="c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
        megabytes=170,
        folder="cifar-10-batches-bin",
        files=tuple(f"data_batch_{number}.bin" for number in range(1, 6)),
        side=32,
        label_bytes=1,
        column_major=False,
    ),
    "stl10": BinarySet(
        name="STL-10",
        credit="training set; Coates, Lee and Ng, 2011",
        url="http://ai.stanford.edu/~acoates/stl10/stl10_binary.tar.gz",
        sha256="f31fd99273a1acb8609c8db427cebb1de3f71de77758cdc0e22956e1289b9866",
        megabytes=2640,
        folder="stl10_binary",
        files=("train_X.bin",),
        side=96,
        label_bytes=0,
        column_major=True,
    ),
}


def load_images(source: PathLike = "photographs", *, longest_side: int | None = 160) -> Images:
    """Load "photographs" (scikit-learn's two), "cifar10" or "stl10" (downloaded once), or a path.

    A path is a folder of images, one image, or the binary archive of either data set, packed or unpacked.
    Photographs and image files are reduced to at most `longest_side` pixels, since a small patch of a large
    photograph shows little but noise. None keeps their size.
    """
    if longest_side is not None and longest_side < 1:
        raise InputError(f"longest_side is {longest_side}; give a number of pixels, or none for full size")
    if source == "photographs":
        return _photographs(longest_side)
    if isinstance(source, str) and source in DATA_SETS:
        return _from_archive(_download(DATA_SETS[source]))
    path = Path(source).expanduser()
    if not source or not path.exists():
        raise InputError(
            f"there are no images at {str(source)!r}; give a path, photographs, cifar10 or stl10"
        )
    try:
        return _from_path(path, longest_side)
    except OSError as error:
        raise InputError(f"cannot read {error.filename or path}: {error.strerror or error}") from error


def _from_path(path: Path, longest_side: int | None) -> Images:
    if path.is_dir():
        return _from_unpacked(path) or _from_folder(path, longest_side)
    if path.suffix.lower() in _SUFFIXES:
        return _from_files(path.name, "your own image", [path], longest_side)
    _refuse_pickle(path, path.name)
    return _from_archive(path)


def _download(data_set: BinarySet) -> Path:
    import pooch

    path = cache_folder() / "images" / data_set.url.rpartition("/")[2]
    if not path.exists():
        print(
            f"Fetching {data_set.name} ({data_set.megabytes:,} MB, once) into {path.parent}", file=sys.stderr
        )
    way_out = f"get {data_set.url} yourself and give its path"
    try:
        return Path(pooch.retrieve(data_set.url, f"sha256:{data_set.sha256}", path.name, path.parent))
    except OSError as error:
        cause = error.strerror or " ".join(str(error).split())
        raise InputError(f"cannot download {data_set.name}: {cause}; {way_out}") from error
    except ValueError as error:
        raise InputError(f"the download of {data_set.name} has the wrong checksum; {way_out}") from error


def _from_archive(path: Path) -> Images:
    """Read the training files as the archive streams past. Nothing is unpacked to disk."""
    found: dict[str, bytes] = {}
    owners = {file: data_set for data_set in DATA_SETS.values() for file in data_set.files}
    try:
        with tarfile.open(path, "r:*") as archive:
            for member in archive:
                name = member.name.rpartition("/")[2]
                _refuse_pickle(path, name)
                if name in owners and member.isfile() and (file := archive.extractfile(member)):
                    _require_size(f"{path}: {name}", member.size)
                    found[name] = file.read()
                    if found.keys() >= set(owners[name].files):
                        return _from_records(owners[name], path, found)
    except (tarfile.TarError, OSError, EOFError, zlib.error) as error:
        raise InputError(
            f"{path} is not an image or a whole .tar.gz archive; give a folder of images, "
            "or the binary archive of CIFAR-10 or STL-10"
        ) from error
    if found:
        return _from_records(owners[min(found)], path, found)
    raise InputError(
        f"{path} holds neither CIFAR-10 nor STL-10; if it holds images, unpack it and give the folder"
    )


def _from_unpacked(path: Path) -> Images | None:
    for data_set in DATA_SETS.values():
        for folder in (path, path / data_set.folder):
            if files := [folder / name for name in data_set.files if (folder / name).is_file()]:
                for file in files:
                    _require_size(str(file), file.stat().st_size)
                return _from_records(data_set, folder, {file.name: file.read_bytes() for file in files})
    for name in _PICKLED_CIFAR:
        if (path / name).exists():
            _refuse_pickle(path, name)
    return None


def _from_records(data_set: BinarySet, path: Path, files: dict[str, bytes]) -> Images:
    side = data_set.side
    length = data_set.label_bytes + 3 * side * side
    for name in data_set.files:
        if not files.get(name) or len(files[name]) % length:
            fault = "is not a whole number of images" if name in files else "is missing"
            raise InputError(f"{path}: {data_set.name}'s {name} {fault}; get it again from {data_set.url}")
    records = np.frombuffer(b"".join(files[name] for name in data_set.files), np.uint8).reshape(-1, length)
    planes = records[:, data_set.label_bytes :].reshape(-1, 3, side, side)
    pixels = planes.transpose((0, 3, 2, 1) if data_set.column_major else (0, 2, 3, 1))
    return Images(data_set.name, data_set.credit, [side] * len(pixels), lambda i: pixels[i] / np.float32(255))


def _refuse_pickle(path: Path, name: str) -> None:
    if name in _PICKLED_CIFAR:
        raise InputError(
            f"{path} is the Python version of CIFAR-10, whose pickles can run code; "
            f"get the binary version, {DATA_SETS['cifar10'].url}"
        )


def _require_size(name: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(f"{name} has {size:,} bytes, far more than the data set's file; get it again")


def _photographs(longest_side: int | None) -> Images:
    # Found without importing scikit-learn, which is slow.
    package = find_spec("sklearn")
    folder = Path(str(package and package.origin)).parent / "datasets" / "images"
    credit = "china.jpg and flower.jpg, by danielbuechele and vultilion on Flickr, CC BY 2.0"
    files = [folder / "china.jpg", folder / "flower.jpg"]
    return _from_files("scikit-learn's sample photographs", credit, files, longest_side)


def _from_folder(folder: Path, longest_side: int | None) -> Images:
    files = sorted(_visible_files(folder))
    pictures = [file for file in files if file.suffix.lower() in _SUFFIXES]
    if not pictures:
        kinds = ", ".join(sorted(suffix[1:] for suffix in _SUFFIXES))
        raise InputError(
            f"{folder} holds no images ({kinds}); for a data set's archive, give the file itself"
        )
    images = _from_files(f"the folder {folder.resolve().name}", "your own images", pictures, longest_side)
    skipped = len(files) - len(pictures)
    return replace(images, credit=f"{images.credit}; other files skipped: {skipped}") if skipped else images


def _visible_files(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        paths = (Path(parent, name) for name in names if not name.startswith("."))
        yield from filter(Path.is_file, paths)


def _from_files(name: str, credit: str, files: Sequence[Path], longest_side: int | None) -> Images:
    """Only the headers are read now, so a large folder costs no memory."""
    sides = []
    for file in files:
        with _opened(file) as image:
            sides.append(min(_reduced(image.size, longest_side)))
    return Images(name, credit, sides, lambda i: _decode(files[i], longest_side))


@contextmanager
def _opened(file: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(file, formats=_FORMATS) as image:
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read the image {file}: {error}; repair it or move it away") from error


def _decode(file: Path, longest_side: int | None) -> Pixels:
    with _opened(file) as stored:
        image = ImageOps.exif_transpose(stored)
        size = _reduced(image.size, longest_side)
        if image.mode.startswith(("I", "F")):
            # Pillow's own conversion would clip these to 8 bits.
            grey = np.asarray(image, np.float32) / np.float32(1 if image.mode == "F" else 65535)
            if not np.isfinite(grey).all():
                raise ValueError("it holds NaN or infinity")
            small = np.asarray(Image.fromarray(grey).resize(size, Image.Resampling.BOX))
            return np.repeat(small[:, :, None], 3, axis=2)
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return np.asarray(image.convert("RGB").resize(size, Image.Resampling.BOX), np.float32) / np.float32(
            255
        )


def _reduced(size: tuple[int, int], longest_side: int | None) -> tuple[int, int]:
    scale = min(1.0, (longest_side or math.inf) / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))
