"""The tower module: log-mel features, the subsampler and the Conformer layers."""

from collections.abc import Sequence
from functools import partial

from torch import Tensor, nn

from triveni.model.backend.device import Backend
from triveni.model.frames import PackedFrames
from triveni.model.tower.conformer import Attention, ConformerLayer
from triveni.model.tower.features import LogMel
from triveni.model.tower.linear import (
    LinearFactory,
    build_float8_linear,
    build_float_linear,
    build_int8_linear,
)
from triveni.model.tower.shift import StreamingCache
from triveni.model.tower.subsampler import FusedSubsampler, Subsampler
from triveni.model.tower.weights import TowerWeights


class Tower(nn.Module):
    """The frozen encoder. Trainable `unfrozen_layers` replace its top layers."""

    def __init__(
        self, weights: TowerWeights, backend: Backend, unfrozen_layers: Sequence[nn.Module] = ()
    ) -> None:
        super().__init__()
        linear_factory: LinearFactory = partial(build_float_linear, dtype=backend.dtype)
        if backend.precision == "int8":
            linear_factory = partial(build_int8_linear, onednn=backend.device == "cpu")
        elif backend.precision == "float8":
            linear_factory = build_float8_linear
        self.config = weights.config
        self.log_mel = LogMel()
        subsampler_class = FusedSubsampler if "subsampler" in backend.kernels else Subsampler
        subsampler_weights = weights.select_prefix("subsample_conv_projection")
        self.subsampler = subsampler_class(subsampler_weights, backend.dtype)
        self.layers = nn.ModuleList(
            ConformerLayer(weights.select_prefix(f"layers.{index}"), linear_factory)
            for index in range(weights.config.num_hidden_layers - len(unfrozen_layers))
        )
        self.layers.extend(unfrozen_layers)
        for module in self.modules():
            if isinstance(module, Attention):
                module.kernel_dtype = backend.dtype if "attention" in backend.kernels else None

    def list_blocks(self) -> list[nn.Module]:
        """Return the blocks to compile. Those of one class share their compiled code."""
        return [self.subsampler, *(block for layer in self.layers for block in layer.children())]

    def create_cache(self) -> StreamingCache:
        """Return the initial streaming state of every module that has left context."""
        stateful_types = LogMel, Subsampler, ConformerLayer
        return {m: m.create_cache() for m in self.modules() if isinstance(m, stateful_types)}

    def embed_frames(self, frames: PackedFrames, cache: StreamingCache) -> Tensor:
        """Return the [T, D] input of the first layer."""
        mel_TRF = self.log_mel(frames.audio, frames.position_T, *cache.get(self.log_mel, ()))
        subsampler_cache = cache.get(self.subsampler, ())
        return self.subsampler(mel_TRF, frames.valid_mask_TR, frames.position_T, *subsampler_cache)
