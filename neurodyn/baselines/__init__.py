"""Conventional networks to set beside a spiking one. They train on the same tasks, and do not deploy."""

from neurodyn.baselines.baseline import Baseline
from neurodyn.baselines.feedforward import AveragePoolMLP, LastFrameMLP, LayerNormMLP
from neurodyn.baselines.recurrent import LSTM, RNN, LayerNormLSTM

__all__ = ["LSTM", "RNN", "AveragePoolMLP", "Baseline", "LastFrameMLP", "LayerNormLSTM", "LayerNormMLP"]
