"""Reproducible studies: grids of seeded trials, and reports that set our results beside published ones."""
