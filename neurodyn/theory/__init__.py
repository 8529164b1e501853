"""Generalisation bounds for spiking networks, and the five LIF expressions that they cover.

Importing this loads no torch.
"""

from neurodyn.theory.bounds import ASSUMPTION, GeneralisationBound, OutputBound, RademacherBound
from neurodyn.theory.estimate import RademacherEstimate, rademacher_estimate, random_signs, sign_correlation
from neurodyn.theory.forms import DEF, DTA, EID, SRM, Form, GsF
from neurodyn.theory.held_out import HeldOutBound
from neurodyn.theory.magnitude import Magnitude
from neurodyn.theory.rates import GrowthRates, Rate
from neurodyn.theory.report import BoundReport
from neurodyn.theory.trained import bound

__all__ = [
    "ASSUMPTION",
    "DEF",
    "DTA",
    "EID",
    "SRM",
    "BoundReport",
    "Form",
    "GeneralisationBound",
    "GrowthRates",
    "GsF",
    "HeldOutBound",
    "Magnitude",
    "OutputBound",
    "RademacherBound",
    "RademacherEstimate",
    "Rate",
    "bound",
    "rademacher_estimate",
    "random_signs",
    "sign_correlation",
]
