"""The tower, the trainable heads, the training step and inference. No module imports Ray."""

from triveni.openmp import limit_spin_wait

if __name__ != "triveni.model":  # A second name would duplicate every class.
    raise ImportError(f"Import triveni.model, not {__name__}.")

limit_spin_wait()  # Here, because submodules import torch.
