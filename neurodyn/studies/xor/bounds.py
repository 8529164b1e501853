"""Theorem 1 at the study's settings."""

from neurodyn.studies.study import Row
from neurodyn.tasks.xor import Stream
from neurodyn.theory import GeneralisationBound, RademacherBound


def bound_at(point: Row) -> GeneralisationBound:
    """With T the stream's duration, as in the paper. Its output and loss are taken as bounded by 1."""
    samples = Stream(point["duration"], point["cues"]).training_trials
    return GeneralisationBound(RademacherBound(point["duration"], point["width"], samples))
