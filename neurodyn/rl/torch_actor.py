"""An actor for any model, on any device. It plays episodes in lockstep, and replays them through autograd."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize
from torch.nn.utils.rnn import pad_sequence

from neurodyn.baselines import Baseline
from neurodyn.rl.actor import Episode, LossGradient
from neurodyn.tasks.control import Control, Move
from neurodyn.tasks.delayed import Delayed
from neurodyn.training.policy import Policy
from neurodyn.training.sequence import over_time
from neurodyn_exporters.simulator import as_array


class TorchActor:
    """See `Actor`. A stateful policy's gradient flows through its whole episode."""

    def __init__(self, model: nn.Module, task: Control, latency_steps: int, device: torch.device) -> None:
        self._task, self._device, self._forward = task, device, over_time(model)
        self.parameters: Sequence[Tensor] = list(model.parameters())
        own = isinstance(model, Baseline) and model.simulator()
        self._policy = Delayed(own or Policy(model, self._forward, task.sample(), device), latency_steps)

    def play(self, seeds: Sequence[int], explore: np.random.Generator | None = None) -> list[Episode]:
        with parametrize.cached(), torch.no_grad():
            moves = self._task.play(self._policy, seeds, explore=explore)
            played = Move(*map(np.array, zip(*moves, strict=True)))
        return [_episode(played, i, length) for i, length in enumerate(played.live.sum(axis=0))]

    def differentiate(self, episodes: Sequence[Episode], loss: LossGradient) -> None:
        for parameter in self.parameters:
            parameter.grad = None
        scores = self._scores(episodes)
        torch.autograd.backward(scores, torch.as_tensor(loss(as_array(scores), slice(None))).to(scores))

    def close(self) -> None:
        self._policy.close()

    def _scores(self, episodes: Sequence[Episode]) -> Tensor:
        frames = [torch.as_tensor(episode.frames, device=self._device) for episode in episodes]
        score: Callable[[Tensor], Tensor] = self._task.action_scores
        if not self._task.stateful:
            return score(self._forward(torch.cat(frames).transpose(0, 1).contiguous()))
        output = self._forward(pad_sequence([moves.flatten(0, 1) for moves in frames]))
        rest = output.new_zeros(self._policy.latency_steps, *output.shape[1:])
        scores = score(torch.cat([rest, output])[: len(output)]).transpose(0, 1)
        lengths = torch.tensor([len(episode) for episode in episodes], device=self._device)
        return scores[torch.arange(scores.shape[1], device=self._device) < lengths[:, None]]


def _episode(played: Move, column: int, length: int) -> Episode:
    """One episode of moves that are stacked along a first axis."""
    observations = np.concatenate([played.before[:1, column], played.after[:length, column]])
    actions, rewards = played.actions[:length, column], played.rewards[:length, column]
    terminated = bool(played.terminated[length - 1, column])
    return Episode(played.frames[:length, :, column], observations, actions, rewards, terminated)
