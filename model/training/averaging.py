"""A moving average of the trainable weights, which dev scoring and export use."""

import contextlib
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

STATE_KEY = "iterate"


class WeightAverage:
    """Polynomial-decay averaging: the window is a fixed fraction of the steps so far.

    Unlike an exponential average, it needs no decay rate to suit the length of the run.
    """

    def __init__(self, parameters: Mapping[str, Tensor], window_fraction: float) -> None:
        """With a `window_fraction` of 0, nothing is averaged or stored."""
        self._window_fraction = window_fraction
        self._parameters = {name: p.detach() for name, p in parameters.items() if window_fraction}
        self._averages = {name: p.clone() for name, p in self._parameters.items()}

    def update_average(self, step: int) -> None:
        """Add the weights of `step` (1-based)."""
        if self._averages:
            rate = 1 / (1 + self._window_fraction * (step - 1))
            torch._foreach_lerp_([*self._averages.values()], [*self._parameters.values()], rate)

    @contextlib.contextmanager
    def apply_average(self) -> Iterator[dict[str, Tensor]]:
        """Put the average into the model, and yield the state from which training continues."""
        iterates = {f"{name}.{STATE_KEY}": p.clone() for name, p in self._parameters.items()}
        for name, parameter in self._parameters.items():
            parameter.copy_(self._averages[name])
        try:
            yield iterates
        finally:
            self.restore_iterates(iterates)

    def restore_iterates(self, state: Mapping[str, Tensor]) -> None:
        """Load the weights that `apply_average` yielded. `state` may have other keys too."""
        for name, parameter in self._parameters.items():
            parameter.copy_(state[f"{name}.{STATE_KEY}"])
