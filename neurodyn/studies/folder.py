"""A study's results folder: who owns it, who is writing to it, and its finished trials."""

import json
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from neurodyn.studies.record import Record, decode
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.files import PathLike, atomic_write

FORMAT = 1
_MARKER, _LOCK, _DRAFTS = "study.json", ".lock", ".neurodyn-*"


class Folder:
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).expanduser().absolute()

    def check(self, study: str) -> None:
        """Raise unless the folder is new, empty or this study's."""
        try:
            if (self.path / _MARKER).exists():
                self._check_marker(study)
            elif self.path.exists() and any(not _is_scratch(entry) for entry in self.path.iterdir()):
                raise InputError(f"{self.path} holds files that are not a study's; choose an empty folder")
        except OSError as error:
            raise InputError(f"cannot use {self.path}: {error.strerror}; choose another folder") from error

    @contextmanager
    def claim(self, study: str) -> Iterator[None]:
        """Be the only writer. The system drops the lock with the process, so a killed run leaves none."""
        self.check(study)
        with self._lock():
            self.check(study)
            for draft in (*self.path.glob(_DRAFTS), *self.path.glob(f"*/{_DRAFTS}")):
                shutil.rmtree(draft, ignore_errors=True)
            self.write(_MARKER, json.dumps({"format": FORMAT, "study": study}).encode())
            yield

    def write(self, name: str, content: bytes) -> None:
        with atomic_write(self.path / name, overwrite=True) as draft:
            draft.write_bytes(content)

    def store(self, key: str, content: bytes) -> None:
        self.write(f"trials/{key}.npz", content)

    def load(self, key: str) -> Record | None:
        """A finished trial. One damaged by a power cut fails its checksum and counts as absent."""
        try:
            return decode((self.path / "trials" / f"{key}.npz").read_bytes())
        except (OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error):
            return None

    def _check_marker(self, study: str) -> None:
        try:
            marker = json.loads((self.path / _MARKER).read_bytes())
            owner, version = marker["study"], marker["format"]
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{self.path / _MARKER} is not a study's; choose an empty folder") from None
        if owner != study:
            raise InputError(f"{self.path} holds the study {owner!r}, not {study!r}; choose another folder")
        if version != FORMAT:
            raise InputError(f"{self.path} has format {version!r}, not {FORMAT}; choose another folder")

    @contextmanager
    def _lock(self) -> Iterator[None]:
        lock = FileLock(self.path / _LOCK, blocking=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise InputError(
                f"another run is writing to {self.path}; wait, or choose another folder"
            ) from None
        except OSError as error:
            raise InputError(f"cannot write {self.path}: {error.strerror}; choose another folder") from error
        try:
            yield
        finally:
            lock.release()


def _is_scratch(entry: Path) -> bool:
    return entry.name in (_LOCK, ".DS_Store") or entry.match(_DRAFTS)
