"""Evaluations that score any simulator."""
