"""Trainers for snnTorch models."""
