"""A program as plain data for standalone/run.py, and as a folder that runs without neurodyn."""

import inspect
import json
import shutil
from dataclasses import asdict
from typing import Any

import numpy as np

from neurodyn_exporters.files import PathLike, atomic_write, require_free
from neurodyn_exporters.network import INPUT
from neurodyn_exporters.ops import Array
from neurodyn_hw_targets import host
from neurodyn_hw_targets.lava.supervised import SCRIPTS
from neurodyn_hw_targets.program import BIAS, Population, Program, SynapseGroup, require_program

FORMAT = 1
_CODE = ("run.py", "driver.py", "processes.py", "import_lava.py")


def export_lava(program: Program, path: PathLike, *, overwrite: bool = False) -> None:
    """Write a folder in which `python run.py in.npy out.npy` runs `program` on a plain lava-nc install."""
    require_program(program)
    if not overwrite:
        require_free(path)
    description, arrays = describe(program)
    with atomic_write(path, overwrite=overwrite) as folder:
        folder.mkdir()
        for name in _CODE:
            shutil.copyfile(SCRIPTS / name, folder / name)
        (folder / "host.py").write_text(_host_module(), encoding="utf-8")
        (folder / "program.json").write_text(description, encoding="utf-8")
        np.savez_compressed(folder / "parameters.npz", allow_pickle=False, **arrays)


def _host_module() -> str:
    """host.py's functions without its imports of neurodyn, which only their annotations use."""
    header = f'"""{host.__doc__}"""\n\nfrom __future__ import annotations\n\nimport numpy as np\n'
    return "\n\n".join([header, inspect.getsource(host.encode), inspect.getsource(host.decode)])


def describe(program: Program) -> tuple[str, dict[str, Array]]:
    """JSON text, and the arrays that it names."""
    arrays: dict[str, Array] = {}

    def name_array(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        name = f"array{len(arrays)}"
        arrays[name] = value
        return {"array": name}

    description = {
        "format": FORMAT,
        "target": program.target.name,
        "host_work": program.host_work,
        "input": asdict(program.input),
        "output": asdict(program.output),
        "populations": [_population(population) for population in program.populations],
        "groups": [_group(program, group) for group in program.groups],
    }
    return json.dumps(description, indent=1, default=name_array), arrays


def _population(population: Population) -> dict[str, Any]:
    return asdict(population) | {"size": population.size, "stock": population.stock}


def _group(program: Program, group: SynapseGroup) -> dict[str, Any]:
    matrix = group.wiring.to_sparse()
    return {
        **{name: value for name, value in vars(group).items() if name != "wiring"},
        "from_bias": group.source == BIAS,
        "graded": is_graded(program, group),
        "weights": {name: getattr(matrix, name) for name in ("shape", "data", "indices", "indptr")},
    }


def is_graded(program: Program, group: SynapseGroup) -> bool:
    if group.source in (INPUT, BIAS):
        return group.source == INPUT and group.bit is None
    return program.population(group.source).payload_shift is not None
