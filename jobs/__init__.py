"""Recipes, the command line and the stages of a run."""

from triveni.openmp import limit_spin_wait

if __name__ != "triveni.jobs":  # A second name would duplicate every class.
    raise ImportError(f"Import triveni.jobs, not {__name__}.")

limit_spin_wait()  # Here, because submodules import torch.
