"""Triveni trains speech recognisers for Indian languages on a frozen audio tower.

The top-level directories `pipeline`, `model` and `jobs` are subpackages of `triveni`, so that they
never collide with a user's own `model.py` or `pipeline.py`.
"""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from triveni.errors import InputError, RunInterruptedError
    from triveni.jobs.api import TrainingResult, train
    from triveni.model.decoding.settings import Decoding
    from triveni.model.inference.recogniser import Recogniser
    from triveni.model.settings import Compute

__all__ = [
    "Compute",
    "Decoding",
    "InputError",
    "Recogniser",
    "RunInterruptedError",
    "TrainingResult",
    "train",
]

_MODULE_BY_NAME = {
    "Compute": "model.settings",
    "Decoding": "model.decoding.settings",
    "InputError": "errors",
    "Recogniser": "model.inference.recogniser",
    "RunInterruptedError": "errors",
    "TrainingResult": "jobs.api",
    "train": "jobs.api",
}

__version__ = "0.5.0"

# A wheel has the subpackages inside this directory, and a checkout has them beside it. This makes
# `ray job submit --working-dir .` run the submitted code, whatever is installed.
if not Path(__path__[0], "jobs", "__init__.py").exists():
    __path__.append(str(Path(__path__[0]).parent))


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that `--help` and the loader never import torch."""
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)
