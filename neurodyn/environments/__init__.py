"""Environments, and the running of many episodes at once."""
