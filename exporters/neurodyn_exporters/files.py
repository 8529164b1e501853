"""Where files go, and atomic writing that never replaces a user's results unasked."""

import filecmp
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from neurodyn_exporters.errors import InputError

PathLike = str | os.PathLike[str]


def cache_folder() -> Path:
    """Where downloads are kept: `NEURODYN_CACHE`, or the user's cache."""
    import platformdirs

    return (
        Path(os.environ.get("NEURODYN_CACHE") or platformdirs.user_cache_dir("neurodyn"))
        .expanduser()
        .absolute()
    )


def require_free(path: PathLike) -> None:
    """Raise if `path` holds anything. Long jobs call this before they start."""
    path = Path(path)
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise InputError(f"{path} exists; choose another path, or replace it with --force (overwrite=True)")


@contextmanager
def atomic_write(path: PathLike, *, overwrite: bool = False) -> Iterator[Path]:
    """Yield a path at which to create a file or a folder, and move it to `path` once it is whole.

    Writing the bytes that a file already holds is not an overwrite.
    """
    path = Path(path).resolve()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".neurodyn-") as scratch:
            draft = Path(scratch, path.name)
            yield draft
            if not overwrite and not (path.is_file() and filecmp.cmp(draft, path, shallow=False)):
                require_free(path)
            if draft.is_dir() and path.is_dir():
                _replace_folder(draft, path)
            else:
                draft.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error


def _replace_folder(draft: Path, path: Path) -> None:
    """Swap in a folder, unless the old one holds files that the new one would not replace."""
    foreign = sorted(
        {entry.name for entry in path.iterdir()} - {entry.name for entry in draft.iterdir()} - {"__pycache__"}
    )
    if foreign:
        raise InputError(f"{path} also holds {foreign[0]!r}, which replacing it would lose; move that away")
    old = path.rename(draft.with_name(f"{draft.name}.old"))
    try:
        draft.rename(path)
    except BaseException:
        old.rename(path)
        raise
