"""Runs this folder's network in Lava's fixed-point simulation:  python run.py in.npy out.npy [--force]

Both files hold (time, batch, ...) arrays in the float model's units. `build` makes the Lava processes,
so start there to move to a chip. It needs lava-nc 0.10.0 and nothing else.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import import_lava  # type: ignore[import-not-found]  # noqa: F401
import numpy as np
from driver import Driver, LavaFailure  # type: ignore[import-not-found]
from lava.magma.core.run_configs import Loihi2SimCfg
from lava.proc.lif.models import PyLifModelBitAcc
from lava.proc.lif.process import LIF
from lava.proc.sparse.models import PyDelaySparseModelBitAcc, PySparseModelBitAcc
from lava.proc.sparse.process import DelaySparse, Sparse
from processes import CustomLIF, CustomLifModel, Host  # type: ignore[import-not-found]
from scipy import sparse

FORMAT = 1
MODELS = {
    LIF: PyLifModelBitAcc,
    Sparse: PySparseModelBitAcc,
    DelaySparse: PyDelaySparseModelBitAcc,
    CustomLIF: CustomLifModel,
}


def build(program: Any, copies: int) -> tuple[Any, Any]:
    """Connect `copies` of the network, side by side, to a host. Returns it and the run configuration."""
    host = Host()
    neurons = {p.name: make_neurons(p, copies) for p in program.populations}
    for name, lif in neurons.items():
        host.watch((name, "spikes"), getattr(lif, "fired_out", lif.s_out))
        host.hold((name, "current"), lif.u)
        host.hold((name, "voltage"), lif.v)
    synapses = [make_synapses(group, copies) for group in program.groups]
    for index, (group, process) in enumerate(zip(program.groups, synapses, strict=True)):
        if group.source in neurons:
            source = neurons[group.source].s_out
        else:
            line = ("bias", group.delay_steps) if group.from_bias else ("input", group.bit)
            source = host.line(line, process.s_in.size)
        source.connect(process.s_in)
        process.a_out.connect(neurons[group.target].a_in)
        host.hold(index, process.a_buff)
    # Naming each model keeps Lava from running every file in this folder in search of one.
    models = {process: MODELS[type(process)] for process in (*neurons.values(), *synapses)}
    return host, Loihi2SimCfg(select_tag="fixed_pt", exception_proc_model_map=models | {host: host.model()})


def make_neurons(p: Any, copies: int) -> Any:
    def per_neuron(values: Any) -> Any:
        return int(values[0]) if (values == values[0]).all() else np.tile(values.astype(np.int64), copies)

    parameters = {name: per_neuron(getattr(p, name)) for name in ("du", "dv", "bias_mant", "bias_exp")}
    parameters |= {"shape": (p.size * copies,), "vth": p.vth}
    if p.stock:
        return LIF(**parameters)
    return CustomLIF(
        reset=p.reset, payload_shift=p.payload_shift, payload_limit=p.payload_limit, **parameters
    )


def make_synapses(group: Any, copies: int) -> Any:
    weights = block_diagonal(group.weights, copies)
    parameters = {"weights": weights, "weight_exp": group.exponent, "num_message_bits": 24 * group.graded}
    if group.delay_steps == 0 or group.from_bias:  # the host delays a bias by starting its line late
        return Sparse(**parameters)
    delays = weights.astype(int)
    delays.data[:] = group.delay_steps
    return DelaySparse(delays=delays, max_delay=group.delay_steps, **parameters)


def block_diagonal(matrix: Any, copies: int) -> Any:
    shift = np.arange(copies)[:, None]
    columns = (matrix.indices + shift * matrix.shape[1]).ravel()
    starts = np.append(0, matrix.indptr[1:] + shift * matrix.nnz)
    shape = (matrix.shape[0] * copies, matrix.shape[1] * copies)
    return sparse.csr_matrix((np.tile(matrix.data.astype(np.int32), copies), columns, starts), shape=shape)


def assemble(description: str, arrays: Any) -> Any:
    """Join the text of program.json with the arrays of parameters.npz, which it names."""

    def resolve(fields: dict[str, Any]) -> Any:
        if "array" in fields:
            return arrays[fields["array"]]
        if "indptr" in fields:
            return sparse.csr_matrix((fields["data"], fields["indices"], fields["indptr"]), fields["shape"])
        return SimpleNamespace(**fields)

    return json.loads(description, object_hook=resolve)


def load_program(folder: Path) -> Any:
    try:
        with np.load(folder / "parameters.npz") as arrays:
            program = assemble((folder / "program.json").read_text(encoding="utf-8"), arrays)
        if program.format != FORMAT:
            raise ValueError(f"it has format {program.format}, not {FORMAT}")
    except Exception as error:
        raise ValueError(f"cannot read the program in {folder} ({error}); export it again") from None
    return program


def load_input(path: Path, form: Any) -> Any:
    shape = form.shape
    try:
        with path.open("rb") as file:
            x = np.lib.format.read_array(file, allow_pickle=False)
    except Exception as error:
        raise ValueError(f"cannot read {path} as a .npy array: {error}") from None
    if x.dtype.kind not in "biuf" or x.ndim < 2 or list(x.shape[2:]) != shape or not x.size:
        wanted = ", ".join(map(str, ["time", "batch", *shape]))
        raise ValueError(f"{path} holds {x.dtype} of shape {x.shape}, not real numbers of shape ({wanted})")
    with np.errstate(over="ignore"):
        x = x.astype(np.float32)
    if not np.isfinite(x).all():
        raise ValueError(f"{path} holds NaN or infinity")
    if form.whole_numbers and (np.rint(x) != x).any():
        raise ValueError(f"{path} holds fractions, but this program takes spikes or counts")
    return x


def run(source: Path, destination: Path, force: bool) -> None:
    from host import decode, encode  # type: ignore[import-not-found]

    if destination.exists() and not force:
        raise ValueError(f"{destination} exists; choose another path, or replace it with --force")
    if not destination.parent.is_dir():
        raise ValueError(f"the folder {destination.parent} does not exist")
    program = load_program(Path(__file__).parent)
    x, clipped = encode(program.input, load_input(source, program.input))
    custom = ", ".join(repr(p.name) for p in program.populations if not p.stock)
    print(f"Not stock Lava, so microcode on a chip: {custom or 'nothing'}", file=sys.stderr)
    print(f"On the host: {'; '.join(program.host_work)} ({clipped} inputs clipped)", file=sys.stderr)
    driver = Driver(program, build)
    try:
        signal = (program.output.population, program.output.signal)
        (trace,), _ = driver.run(x, [signal])
    finally:
        driver.close()
    with tempfile.TemporaryDirectory(dir=destination.parent) as scratch:
        np.save(draft := Path(scratch, "out.npy"), decode(program.output, trace))
        draft.replace(destination)


def main() -> int:
    parser = argparse.ArgumentParser(
        description="Run this folder's network in Lava's fixed-point simulation."
    )
    parser.add_argument("source", type=Path, help="a .npy array of (time, batch, ...)")
    parser.add_argument("destination", type=Path, help="where to save the output, as .npy")
    parser.add_argument("--force", action="store_true", help="replace the destination if it exists")
    try:
        run(**vars(parser.parse_args()))
    except (ValueError, OSError, LavaFailure) as error:
        print("error:", *str(error).split(), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
