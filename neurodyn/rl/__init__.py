"""Reinforcement learning: actors that play and are differentiated, and the algorithms that train them."""
