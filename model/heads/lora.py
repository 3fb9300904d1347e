"""LoRA: a trainable low-rank update beside each frozen linear layer of the tower.

The update is added to the layer's output and never merged into its weights, which therefore stay
integers for the int8 and float8 paths.

Axes: T frames, K input features.
"""

from torch import Tensor, nn

LINEAR_SHAPES = {
    "first.up": (1, 4),
    "first.down": (4, 1),
    "attention.qkv": (1, 3),
    "attention.post": (1, 1),
    "convolution.start": (1, 2),
    "convolution.end": (1, 1),
    "second.up": (1, 4),
    "second.down": (4, 1),
}
"""The input and output size of each linear layer of a `ConformerLayer`, in hidden sizes."""


class LowRankUpdate(nn.Module):
    """Two linear layers through `rank` features. The output is zero at initialization."""

    def __init__(self, input_width: int, output_width: int, rank: int) -> None:
        super().__init__()
        self.down = nn.Linear(input_width, rank, bias=False)
        self.up = nn.Linear(rank, output_width, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, x_TK: Tensor) -> Tensor:
        return self.up(self.down(x_TK))


class LayerLora(nn.ModuleDict):
    """The updates of one Conformer layer of `width` features."""

    def __init__(self, width: int, rank: int) -> None:
        super().__init__(
            {
                path.replace(".", "_"): LowRankUpdate(inputs * width, outputs * width, rank)
                for path, (inputs, outputs) in LINEAR_SHAPES.items()
            }
        )

    def attach_to(self, layer: nn.Module) -> None:
        """Make each linear layer of the Conformer `layer` add its update."""
        for path, update in zip(LINEAR_SHAPES, self.values(), strict=True):
            # Not a submodule, or a trainable `layer` would store the parameters a second time.
            vars(layer.get_submodule(path))["lora"] = update
