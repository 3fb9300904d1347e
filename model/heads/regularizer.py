"""The hooks through which training adds noise to the forward pass."""

from torch import Tensor


class Regularizer:
    """Changes nothing, as inference requires. `SeededRegularizer` overrides every method."""

    def mask_states(self, x_TD: Tensor) -> Tensor:
        """Mask spans of frames and of channels."""
        return x_TD

    def apply_dropout(self, x_TD: Tensor, baseline_TD: Tensor | None = None) -> Tensor:
        """Drop elements of `x_TD`, or of the residual update that it adds to `baseline_TD`."""
        return x_TD

    def should_skip_layer(self) -> bool:
        """Decide whether the next layer is dropped."""
        return False


NO_REGULARIZER = Regularizer()
