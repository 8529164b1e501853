"""Train spiking networks in snnTorch and check them in a chip's integer arithmetic."""
