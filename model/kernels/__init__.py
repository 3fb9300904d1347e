"""Triton kernels for CUDA, and the 8-bit matmuls.

Each Triton kernel replaces PyTorch code that remains the CPU path and the test oracle.
`Backend.kernels` names the enabled ones. Their modules import Triton, so callers import them
lazily. All are deterministic, and none synchronizes with the host.
"""
