"""Measures of an encoder's dynamics, and of what they do to a network."""

from neurodyn.dynamics.lyapunov import lyapunov_spectrum
from neurodyn.dynamics.networks import FieldStatistics, firing_rate_cv, receptive_field_statistics
from neurodyn.dynamics.signals import Spectrum, active_information_storage, histogram_entropy, spectrum

__all__ = [
    "FieldStatistics",
    "Spectrum",
    "active_information_storage",
    "firing_rate_cv",
    "histogram_entropy",
    "lyapunov_spectrum",
    "receptive_field_statistics",
    "spectrum",
]
