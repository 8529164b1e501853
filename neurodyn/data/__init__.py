"""Samples from arrays, datasets and files."""
