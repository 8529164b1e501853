"""A NIR file from another tool: say what it leaves out, inspect it, and check it without labels or torch."""

import nir
import numpy as np

import neurodyn as nd

# This stands for a file from a tool such as Norse: continuous time, with no dt and no reset rule.
rng = np.random.default_rng(0)
neurons = {"tau": np.full(8, 0.01), "r": np.ones(8), "v_leak": np.zeros(8), "v_threshold": np.ones(8)}
graph = nir.NIRGraph.from_list(nir.Linear(rng.normal(0.5, 3, (8, 20))), nir.LIF(**neurons))
nir.write("foreign.nir", graph)

network = nd.load("foreign.nir", dt=1e-3, reset="zero")
spikes = rng.random((500, 100, 20)) < 0.1  # (samples, time, inputs)

program = nd.compile(network, "loihi1", calibration=spikes[:100].swapaxes(0, 1))
print(nd.inspect(network, program), end="\n\n")

# An untrained network's decisions are near ties, so allow more of them to change than the default 1%.
task = nd.Classification(spikes[100:], calibration=spikes[:100])
report = nd.check(network, task, target="loihi1", max_drop=0.05)
print(report)
raise SystemExit(not report.passed)
