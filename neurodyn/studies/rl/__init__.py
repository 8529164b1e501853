"""Experiment 3 of "Constraint Breeds Generalization": agents trained on Easy, and scored beyond it."""
