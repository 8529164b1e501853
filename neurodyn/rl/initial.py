"""The initial weights that are usual for policy gradients."""

import math
from typing import TypeVar

from torch import nn

from neurodyn.training.session import seeded

Model = TypeVar("Model", bound=nn.Module)

HIDDEN_GAIN, FEEDBACK_GAIN, HEAD_GAIN = math.sqrt(2), 0.5, 0.01


def orthogonal(model: Model, seed: int, head_gain: float = HEAD_GAIN) -> Model:
    """Redraw each Linear weight as an orthogonal matrix, in place. The small head starts the policy uniform.

    An LSTM gets Xavier-uniform input weights, orthogonal feedback and zero biases.
    """
    linears = {name: module for name, module in model.named_modules() if isinstance(module, nn.Linear)}
    head = [name for name in linears if not name.endswith("recurrent")][-1]
    with seeded(seed):
        for name, linear in linears.items():
            hidden_gain = FEEDBACK_GAIN if name.endswith("recurrent") else HIDDEN_GAIN
            nn.init.orthogonal_(linear.weight, head_gain if name == head else hidden_gain)
        for lstm in (module for module in model.modules() if isinstance(module, nn.LSTM)):
            for name, tensor in lstm.named_parameters():
                drawn = nn.init.xavier_uniform_ if "_ih" in name else nn.init.orthogonal_
                (nn.init.zeros_ if name.startswith("bias") else drawn)(tensor)
    return model
