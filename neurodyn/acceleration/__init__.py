"""Train snnTorch models a layer at a time over whole sequences, with fused kernels."""

from neurodyn.acceleration.accelerated import Accelerated, accelerate

__all__ = ["Accelerated", "accelerate"]
