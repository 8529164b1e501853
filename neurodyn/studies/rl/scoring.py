"""An agent's returns on the same episodes: in float, with the chip's latency and in fixed point."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from torch import nn

from neurodyn.baselines import Baseline
from neurodyn.studies.rl.protocols import Snapshot
from neurodyn.studies.study import Row
from neurodyn.subject import Subject
from neurodyn.tasks.control import Control, Purpose
from neurodyn_exporters.capture import export
from neurodyn_exporters.errors import CompileError
from neurodyn_exporters.reference import Reference
from neurodyn_exporters.simulator import Simulator
from neurodyn_hw_targets.compiler import compile
from neurodyn_hw_targets.emulator import Emulator
from neurodyn_hw_targets.lava import Lava
from neurodyn_hw_targets.program import Program
from neurodyn_hw_targets.target import Target

FLOAT, DELAYED, FIXED, LAVA = "float", "delayed", "fixed", "lava"
GREEDY, SAMPLED = "greedy", "sampled"
EASY, VERY_HARD = "easy", "very-hard"
SUCCESS = {"cartpole": 195.0, "lunarlander": 200.0}
LAVA_EPISODES, LAVA_MOVES = 4, 200


@dataclass(frozen=True)
class Scorer:
    """Gives one row for each simulator, way of choosing actions and difficulty."""

    task: Control
    episodes: int
    actions: Sequence[str] = (GREEDY,)

    def rows(self, simulator: Simulator, name: str, difficulties: Sequence[str] = ()) -> list[Row]:
        return [
            {"simulator": name, "actions": how, "difficulty": difficulty}
            | self._score(simulator, how, difficulty)
            for how in self.actions
            for difficulty in difficulties or self.task.conditions
        ]

    def snapshots(
        self, model: nn.Module, snapshots: Sequence[Snapshot], target: Target, in_lava: str | None
    ) -> list[Row]:
        """Protocols that stopped together are played once. The one named by `in_lava` is also confirmed."""
        played: dict[int, list[Row]] = {}
        rows: list[Row] = []
        for snapshot in snapshots:
            steps, confirm = snapshot.columns["steps"], snapshot.columns["protocol"] == in_lava
            if confirm or steps not in played:
                model.load_state_dict(snapshot.weights)
                played[steps] = self.everywhere(model, target, confirm)
            rows += [
                {**snapshot.columns, **row} for row in played[steps] if confirm or row["simulator"] != LAVA
            ]
        return rows

    def everywhere(self, model: nn.Module, target: Target, in_lava: bool = False) -> list[Row]:
        """A stateful policy is also scored as late as on the chip, at the two ends of the difficulties."""
        if isinstance(model, Baseline):
            return self.rows(model.simulator(), FLOAT)
        network = export(model, torch.as_tensor(self.task.sample()[0]))
        rows = self.rows(Reference(network), FLOAT)
        late = Subject.of(network, self.task).baseline()
        try:
            program = compile(network, target, self.task.calibration(late))
        except CompileError as error:
            return [*rows, {"simulator": FIXED, "refused": str(error)}]
        if self.task.stateful:
            rows += self.rows(late, DELAYED, (EASY, VERY_HARD))
        rows += self.rows(Emulator(program), FIXED)
        return [*rows, self._confirm(program)] if in_lava else rows

    def _score(self, simulator: Simulator, how: str, difficulty: str) -> dict[str, float]:
        seeds = Purpose.EVALUATION.seeds(self.task.seed, self.episodes)
        explore = np.random.default_rng(self.task.seed) if how == SAMPLED else None
        returns = self.task.returns(simulator, seeds, difficulty, explore)
        return {"return": returns.mean(), "success": np.mean(returns >= SUCCESS[self.task.name])}

    def _confirm(self, program: Program) -> Row:
        """Let Lava play the start of some Very Hard episodes, and count where the emulator acts otherwise."""
        seeds = Purpose.EVALUATION.seeds(self.task.seed, LAVA_EPISODES)
        with Lava(program) as lava:
            real = list(islice(self.task.play(lava, seeds, VERY_HARD), LAVA_MOVES))
        emulated = self.task.play(Emulator(program), seeds, VERY_HARD)
        wrong = sum(
            np.count_nonzero((a.actions != b.actions) & a.live) for a, b in zip(real, emulated, strict=False)
        )
        return {
            "simulator": LAVA,
            "moves": sum(int(move.live.sum()) for move in real),
            "differences": int(wrong),
        }
