"""Generalisation bounds for spiking networks, and the five LIF expressions that they cover.

Importing this loads no torch.
"""

from neurodyn.theory.bounds import ASSUMPTION, GeneralisationBound, OutputBound, RademacherBound
from neurodyn.theory.held_out import HeldOutBound
from neurodyn.theory.magnitude import Magnitude
from neurodyn.theory.rates import GrowthRates, Rate

__all__ = [
    "ASSUMPTION",
    "GeneralisationBound",
    "GrowthRates",
    "HeldOutBound",
    "Magnitude",
    "OutputBound",
    "RademacherBound",
    "Rate",
]
