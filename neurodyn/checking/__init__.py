"""Scoring a network on several simulators, and saying whether and why fixed point differs."""
