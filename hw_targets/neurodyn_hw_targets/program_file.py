"""A program as an `.npz` archive: a JSON manifest, in which each array is the name of another member."""

import json
import zipfile
import zlib
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from neurodyn_exporters.errors import InputError, NeurodynError
from neurodyn_exporters.files import PathLike, atomic_write
from neurodyn_exporters.ops import Array
from neurodyn_exporters.wiring import Wiring
from neurodyn_hw_targets.program import InputFormat, Loss, OutputFormat, Population, Program, SynapseGroup
from neurodyn_hw_targets.target import Target
from neurodyn_hw_targets.widths import check_widths

FORMAT, VERSION = "neurodyn program", 1
MAX_BYTES = 8 << 30
_KINDS = {
    kind.__name__: kind
    for kind in (Program, Target, InputFormat, OutputFormat, Population, SynapseGroup, Wiring, Loss)
}


def save_program(program: Program, path: PathLike, *, overwrite: bool = False) -> None:
    arrays: dict[str, Any] = {}

    def plain(value: Any) -> Any:
        if is_dataclass(value):
            return {
                "kind": type(value).__name__,
                "fields": {f.name: getattr(value, f.name) for f in fields(value)},
            }
        if isinstance(value, np.ndarray):
            arrays[name := f"array{len(arrays)}"] = value
            return {"array": name}
        return value.item()

    manifest = json.dumps({"format": FORMAT, "version": VERSION, "program": program}, default=plain)
    with atomic_write(path, overwrite=overwrite) as draft, draft.open("wb") as file:
        np.savez_compressed(file, manifest=np.frombuffer(manifest.encode(), np.uint8), **arrays)


def load_program(path: PathLike) -> Program:
    """Read what `Program.save` wrote, and check it as the compiler does. Never unpickles."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise InputError(f"it unpacks to more than the limit of {MAX_BYTES >> 30} GiB")
        with np.load(path, allow_pickle=False) as members:
            program = _read(members)
        check_widths(program)
        _check_output(program)
    except (
        NeurodynError,
        OSError,
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        RuntimeError,
        MemoryError,
    ) as error:
        raise InputError(f"cannot load the program {path}: {error}") from None
    except (KeyError, TypeError, ValueError, AttributeError, IndexError, SyntaxError, OverflowError) as error:
        raise InputError(
            f"{path} is damaged or is not a saved program ({type(error).__name__}: {error})"
        ) from None
    return program


def _read(members: Any) -> Program:
    manifest = json.loads(members["manifest"].tobytes())
    if manifest["format"] != FORMAT or manifest["version"] != VERSION:
        raise InputError(f"it has format version {manifest['version']}, not {VERSION}; upgrade neurodyn")

    def build(value: Any) -> Any:
        match value:
            case list():
                return tuple(map(build, value))
            case {"array": name}:
                return members[name]
            case {"kind": kind, "fields": values}:
                return _typed(_KINDS[kind](**{name: build(field) for name, field in values.items()}))
        return value

    program: Program = build(manifest["program"])
    return program


def _typed(value: Any) -> Any:
    """Kernels trust these types, so a wrong one must stop here."""
    for field in fields(value):
        held = getattr(value, field.name)
        if field.type == Array:
            valid = held.dtype.kind == ("f" if field.name in ("scale", "gain") else "i")
            valid = valid and held.ndim == (3 if field.name == "kernel" else 1)
        else:
            kind: Any = int | float if field.type is float else field.type
            valid = kind not in (int, int | None, int | float, str, bool) or isinstance(held, kind)
        if not valid:
            raise TypeError(f"{field.name} has the wrong type")
    return value


def _check_output(program: Program) -> None:
    output = program.output
    sizes = {population.name: population.size for population in program.populations}
    if not output.gain.size == sizes[output.population] == np.prod(output.shape) or min(output.shape) < 1:
        raise ValueError("the output does not match its layer")
    if output.signal not in ("spikes", "current", "voltage") or min(program.input.shape) < 1:
        raise ValueError("the input or the output is malformed")
