"""The Transformers tower with Triveni's heads: the test oracle and the benchmark baseline."""

import dataclasses
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import Gemma4AudioConfig, Gemma4AudioFeatureExtractor, Gemma4AudioModel

from triveni.model.heads.heads import HeadOutputs, Heads
from triveni.model.tower.weights import TowerWeights
from triveni.pipeline.batch import INT16_FULL_SCALE, Samples

_LORA_TARGETS = {
    "first_up": ["feed_forward1.ffw_layer_1"],
    "first_down": ["feed_forward1.ffw_layer_2"],
    "attention_qkv": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    "attention_post": ["self_attn.post"],
    "convolution_start": ["lconv1d.linear_start"],
    "convolution_end": ["lconv1d.linear_end"],
    "second_up": ["feed_forward2.ffw_layer_1"],
    "second_down": ["feed_forward2.ffw_layer_2"],
}
"""The Transformers modules that each update of a `LayerLora` spans."""


def extract_features(clips: Sequence[Samples]) -> tuple[Tensor, Tensor]:
    """Return padded log-mel features, and a mask that is False for padding."""
    with warnings.catch_warnings(action="ignore"):  # The lowest mel filter is empty.
        extractor = Gemma4AudioFeatureExtractor()
    waveforms = [clip.astype("float32") / INT16_FULL_SCALE for clip in clips]
    batch = extractor(waveforms, truncation=False, max_length=None, return_tensors="pt")
    return batch["input_features"], batch["input_features_mask"]


class StockTower:
    """`Gemma4AudioModel` on padded batches, with the same two stages as `Network`."""

    def __init__(self, weights: TowerWeights, dtype: torch.dtype, device: str = "cpu") -> None:
        config: Any = dataclasses.asdict(weights.config) | {"attn_implementation": "eager"}
        model: Any = Gemma4AudioModel(Gemma4AudioConfig(**config))
        missing, _ = model.load_state_dict(weights.tensors, strict=False)
        if required := [name for name in missing if not name.startswith("output_proj.")]:
            raise KeyError(f"The tower weights are missing the tensors {required}")
        model.output_proj = nn.Identity()
        # `embed_features` runs the model without its layers, and records their arguments.
        self.layers, model.layers = model.layers, nn.ModuleList([_ArgumentRecorder()])
        self.model = model
        for module in (self.model, self.layers):
            module.requires_grad_(False).eval().to(device, dtype)
        self.dtype = dtype

    @torch.no_grad()
    def embed_features(self, features: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return the padded input of the first layer, and a mask that is False for padding."""
        output = self.model(features.to(self.dtype), mask)
        return output.last_hidden_state, output.attention_mask

    def run_layer(self, layer: int, x: Tensor, adapter: nn.Module | None = None) -> Tensor:
        """Run `layer` (1-based), with `adapter` before its output norm."""
        module: Any = self.layers[layer - 1]
        hook = module.feed_forward2.register_forward_hook(
            lambda _module, _inputs, z: adapter(z) if adapter else z
        )
        with hook:
            return module(x, **self.model.layers[0].arguments)

    @torch.no_grad()
    def run_frozen_layers(
        self, features: Tensor, mask: Tensor, depth: int
    ) -> tuple[list[Tensor], Tensor]:
        """Return the padded states 0 to `depth`, and a mask that is False for padding."""
        x, valid_mask = self.embed_features(features, mask)
        states = [x]
        for layer in range(1, depth + 1):
            states.append(self.run_layer(layer, states[-1]))
        return states, valid_mask

    def run_adapted_layers(self, states: Sequence[Tensor], heads: Heads) -> HeadOutputs:
        """Run the remaining layers. `heads` receive the batch as one sequence, with its padding."""

        def run_layer(layer: int, x_TD: Tensor, adapter: nn.Module | None) -> Tensor:
            return self.run_layer(layer, x_TD.view(states[0].shape), adapter).flatten(0, 1)

        return heads({layer: x.flatten(0, 1) for layer, x in enumerate(states)}, run_layer)

    def unfreeze_layers(self, heads: Heads) -> None:
        """Replace the trainable layer copies in `heads` with this tower's top layers."""
        for layer in heads.unfrozen:
            heads.unfrozen[layer] = self.layers[int(layer) - 1].float().requires_grad_()

    def attach_lora(self, heads: Heads) -> None:
        """Add the LoRA updates of `heads` to this tower's linear layers, inside their clamps."""
        for layer, lora in heads.list_lora_layers():
            for name, paths in _LORA_TARGETS.items():
                for index, path in enumerate(paths):
                    linear = self.layers[layer - 1].get_submodule(f"{path}.linear")
                    linear.register_forward_hook(partial(_add_lora_update, lora[name], index))


def _add_lora_update(
    update: Any, part_index: int, _linear: nn.Module, inputs: tuple[Tensor], output: Tensor
) -> Tensor:
    up_weight = update.up.weight.split(output.shape[-1])[part_index]
    return output + F.linear(update.down(*inputs), up_weight)


class _ArgumentRecorder(nn.Module):
    def forward(self, x: Tensor, **arguments: Any) -> Tensor:
        self.arguments = arguments
        return x
