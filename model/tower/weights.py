"""Load the tower's published tensors from the Hub or a directory, or generate random ones."""

import dataclasses
import hashlib
import json
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from triveni.errors import InputError
from triveni.model.kernels.quantization import QuantizedWeight, quantize_weight
from triveni.model.settings import TowerSource
from triveni.model.tower.locate import locate_tower_file
from triveni.seeding import derive_seed

TOWER_KEY_PREFIX = "audio_tower."
MATRIX_NAME = "linear.weight"
"""The name of the matrix of each quantized linear layer."""
TIMESTAMP_RESOLUTION_S = 2
"""The coarsest of common file systems. A second write within it may leave a file's times as is."""


@dataclass(frozen=True, kw_only=True)
class TowerConfig:
    """The fields of the Transformers configuration that determine the tower's output."""

    hidden_size: int = 1024
    num_hidden_layers: int = 12
    num_attention_heads: int = 8
    subsampling_conv_channels: tuple[int, ...] = (128, 32)
    conv_kernel_size: int = 5
    attention_context_left: int = 13
    attention_logit_cap: float = 50.0
    residual_weight: float = 0.5
    rms_norm_eps: float = 1e-6

    @property
    def attention_window(self) -> int:
        """The number of frames that a frame attends to, including itself."""
        return self.attention_context_left - 1


RANDOM_TOWER_CONFIGS = {
    "random:tiny": TowerConfig(
        hidden_size=32, num_attention_heads=2, subsampling_conv_channels=(128, 8)
    ),
    "random:full": TowerConfig(),
}


@dataclass(frozen=True)
class TowerWeights:
    """The tower's tensors under a name prefix. Indexing returns float32."""

    config: TowerConfig
    tensors: Mapping[str, Tensor]
    prefix: str = ""
    file_signature: str | None = None
    """Changes whenever the source files do. None if there are no files, or it would not."""
    quantized: Mapping[str, QuantizedWeight] = field(default_factory=dict)
    """Matrices that are already converted to int8, by their name in `tensors`."""

    def __getitem__(self, name: str) -> Tensor:
        return self.get_raw_tensor(name).float()

    def get_raw_tensor(self, name: str) -> Tensor:
        """Return a tensor in its published dtype."""
        return self.tensors[self.prefix + name]

    def get_quantized_weight(self, name: str) -> QuantizedWeight:
        """Return a matrix as int8, converting it unless it is in `quantized`."""
        return self.quantized.get(self.prefix + name) or quantize_weight(self.get_raw_tensor(name))

    def select_prefix(self, name: str) -> "TowerWeights":
        """Return a view of the tensors of submodule `name`."""
        return dataclasses.replace(self, prefix=f"{self.prefix}{name}.")

    def compute_fingerprint(self) -> str:
        """Return the SHA-256 of the configuration and tensors, independent of their source."""
        digest = hashlib.sha256(json.dumps(dataclasses.astuple(self.config)).encode())
        for name in sorted(self.tensors):
            digest.update(name.encode())
            digest.update(self.tensors[name].flatten().view(torch.uint8).numpy().data)
        return digest.hexdigest()


def load_tower_weights(source: TowerSource) -> TowerWeights:
    """Load the audio tower of `source`. Raise `InputError` if its files are missing or invalid."""
    if source.name in RANDOM_TOWER_CONFIGS:
        return create_random_weights(RANDOM_TOWER_CONFIGS[source.name])
    config_path = locate_tower_file(source, "config.json")
    tensors_path = locate_tower_file(source, "model.safetensors")
    try:
        signature = _read_file_signature(config_path, tensors_path)
        values = json.loads(config_path.read_bytes())["audio_config"]
        config = TowerConfig(**{f.name: values[f.name] for f in dataclasses.fields(TowerConfig)})
        with safe_open(tensors_path, "pt") as file:
            names = [name for name in file.keys() if name.startswith(TOWER_KEY_PREFIX)]  # noqa: SIM118
            tensors = {n.removeprefix(TOWER_KEY_PREFIX): file.get_tensor(n) for n in names}
        is_unchanged = signature == _read_file_signature(config_path, tensors_path)
    except (OSError, ValueError, KeyError, SafetensorError) as error:
        raise InputError(
            f"{source.name} does not contain an EmbeddingGemma 2 audio tower ({error!r}). "
            "It needs that model's config.json and model.safetensors."
        ) from None
    return TowerWeights(config, tensors, file_signature=signature if is_unchanged else None)


def _read_file_signature(*paths: Path) -> str | None:
    """Unlike the modification time, the change time cannot be restored by `cp -p` or `rsync`."""
    statuses = [path.stat() for path in paths]
    if any(status.st_ctime > time.time() - TIMESTAMP_RESOLUTION_S for status in statuses):
        return None
    return str([(s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in statuses])


def create_random_weights(config: TowerConfig) -> TowerWeights:
    """Generate a tower for tests and benchmarks, with clip ranges narrow enough to take effect."""
    width = config.hidden_size
    first, second = config.subsampling_conv_channels
    tensors: dict[str, Tensor] = {}

    def add_tensor(name: str, *size: int) -> None:
        generator = torch.Generator().manual_seed(derive_seed("tower", name))
        noise = torch.randn(size, generator=generator)
        value = noise * noise[0].numel() ** -0.5 if noise.dim() > 1 else 1 + noise / 10
        tensors[name] = value.bfloat16()

    def add_clipped_linear(name: str, outputs: int, inputs: int) -> None:
        generator = torch.Generator().manual_seed(derive_seed("tower", name))
        integers = torch.randint(-2, 3, (outputs, inputs), generator=generator)
        scales = (1 + torch.rand(outputs, 1, generator=generator)) / (4 * inputs) ** 0.5
        tensors[f"{name}.linear.weight"] = (integers * scales).bfloat16()
        for side in ("input", "output"):
            tensors[f"{name}.{side}_min"] = torch.tensor(-128 / 32).bfloat16()
            tensors[f"{name}.{side}_max"] = torch.tensor(127 / 32).bfloat16()

    for index, (inputs, outputs) in enumerate([(1, first), (first, second)]):
        add_tensor(f"subsample_conv_projection.layer{index}.conv.weight", outputs, inputs, 3, 3)
        add_tensor(f"subsample_conv_projection.layer{index}.norm.weight", outputs)
    add_tensor("subsample_conv_projection.input_proj_linear.weight", width, 32 * second)
    for layer in (f"layers.{index}" for index in range(config.num_hidden_layers)):
        for block in (f"{layer}.feed_forward1", f"{layer}.feed_forward2"):
            add_clipped_linear(f"{block}.ffw_layer_1", 4 * width, width)
            add_clipped_linear(f"{block}.ffw_layer_2", width, 4 * width)
            add_tensor(f"{block}.pre_layer_norm.weight", width)
            add_tensor(f"{block}.post_layer_norm.weight", width)
        for name in ("q_proj", "k_proj", "v_proj", "post"):
            add_clipped_linear(f"{layer}.self_attn.{name}", width, width)
        add_tensor(f"{layer}.self_attn.relative_k_proj.weight", width, width)
        add_tensor(f"{layer}.self_attn.per_dim_scale", width // config.num_attention_heads)
        add_clipped_linear(f"{layer}.lconv1d.linear_start", 2 * width, width)
        add_clipped_linear(f"{layer}.lconv1d.linear_end", width, width)
        add_tensor(f"{layer}.lconv1d.depthwise_conv1d.weight", width, 1, config.conv_kernel_size)
        for name in ("pre_layer_norm", "conv_norm"):
            add_tensor(f"{layer}.lconv1d.{name}.weight", width)
        for name in ("norm_pre_attn", "norm_post_attn", "norm_out"):
            add_tensor(f"{layer}.{name}.weight", width)
    return TowerWeights(config, tensors)
