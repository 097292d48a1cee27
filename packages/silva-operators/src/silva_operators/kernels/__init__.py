"""Fused kernels. Each has a plain PyTorch twin, which defines it and runs on any device."""
