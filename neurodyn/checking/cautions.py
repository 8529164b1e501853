"""What a pass does not say. The verdict compares fixed point with float, however poor float may be."""

import numpy as np

from neurodyn.checking.findings import DELAYED, Condition, LayerFindings
from neurodyn.tasks.task import Outcome

_LARGE_OUTPUT_ERROR = 0.2
_ONE_ANSWER_SAMPLES = 20


def cautions(
    training: Condition, in_float: Outcome, layers: list[LayerFindings], latency_steps: int
) -> list[str]:
    """Of the training condition. `layers` are those that can fire."""
    found = []
    comparison = training.comparison
    assert comparison is not None
    if in_float.scores is not None and DELAYED in training.scores:
        prompt, late = float(in_float.scores.mean()), training.scores[DELAYED]
        if prompt - late > max(comparison.allowed_drop, 0.05 * abs(prompt)):
            found.append(
                f"The chip's latency of {latency_steps} steps alone takes the return from {prompt:.1f} to "
                f"{late:.1f}. Train with that latency (train_model does), or use fewer layers."
            )
    if silent := [repr(layer.name) for layer in layers if layer.float_rate == 0]:
        found.append(
            f"Even in float, no neuron fires in layer {', '.join(silent)}. Check the input's scale and dt."
        )
    decisions = in_float.decisions
    if decisions is not None and len(decisions) >= _ONE_ANSWER_SAMPLES and len(np.unique(decisions)) == 1:
        found.append(
            "Float gives every sample the same answer, so equal scores say little. Check that the data is "
            "normalised and encoded as in training."
        )
    if comparison.output_error > _LARGE_OUTPUT_ERROR:
        found.append(
            f"The outputs differ from float's by {comparison.output_error:.0%}, whatever the scores say."
        )
    return found
