"""Measures of an encoder's dynamics, and of what they do to a network."""

from neurodyn.dynamics.networks import FieldStatistics, firing_rate_cv, receptive_field_statistics

__all__ = ["FieldStatistics", "firing_rate_cv", "receptive_field_statistics"]
