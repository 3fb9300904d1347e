"""Build a network from a package and the tower that it embeds or references."""

from collections.abc import Callable
from typing import Any

import safetensors.torch
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from triveni.errors import InputError
from triveni.model.backend.device import Backend
from triveni.model.heads.heads import Heads
from triveni.model.network import Network
from triveni.model.package.package import TOWER_FILE, Package
from triveni.model.package.resolution import resolve_model
from triveni.model.settings import TowerSource
from triveni.model.tower import cache, compact
from triveni.model.tower.weights import TowerWeights, load_tower_weights
from triveni.pipeline.text.vocabulary import Vocabulary


def load_network(
    model: str, backend: Backend, tower_location: str | None
) -> tuple[Package, Network]:
    """Load `model` for inference. `tower_location` overrides the recorded tower."""
    torch.set_num_threads(backend.threads)
    package = Package.from_directory(resolve_model(model))
    weights = load_tower(package, tower_location)
    heads = _load_heads(package, weights, backend.dtype)
    if backend.precision == "int8":
        weights = cache.attach_int8_weights(weights, package.tower_fingerprint)
    return package, Network(weights, heads, backend)


def _load_heads(package: Package, weights: TowerWeights, dtype: torch.dtype) -> Heads:
    piece_counts = Vocabulary(package.tokenizers).piece_counts
    with _SkipInitialization():
        heads = Heads(package.settings, weights, piece_counts, len(package.languages))
    heads.load_state_dict(safetensors.torch.load(package.weights))
    # Otherwise autocast would make the same conversion again for each chunk of a stream.
    for module in (*heads.lora.modules(), *(heads.reader.modules() if heads.reader else ())):
        if isinstance(module, nn.Linear):
            module.to(dtype)
    return heads


class _SkipInitialization(TorchFunctionMode):
    """Leaves parameters uninitialized. The meta device would too, but it imports the compiler."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function in (nn.init.kaiming_uniform_, nn.init.uniform_, nn.init.normal_):
            return kwargs["tensor"]
        return function(*args, **kwargs or {})


def load_tower(package: Package, tower_location: str | None) -> TowerWeights:
    """Load the package's tower.

    Raises:
        InputError: Its location is unknown, or its fingerprint differs from the package's.
    """
    if package.tower and not tower_location:
        # The manifest checksum covers these bytes, so the stored fingerprint is not recomputed.
        name, (weights, fingerprint) = TOWER_FILE, compact.deserialize_tower(package.tower)
        is_match = fingerprint == package.tower_fingerprint
    elif name := tower_location or package.settings.tower.name:
        source = package.settings.tower
        weights = load_tower_weights(source if name == source.name else TowerSource(name=name))
        is_match = cache.has_fingerprint(weights, package.tower_fingerprint)
    else:
        raise InputError(
            "This model was trained on a tower in a local directory, and does not include it. "
            "Set --tower to a copy of that tower."
        )
    if not is_match:
        raise InputError(
            f"{name} is not the tower that this model was trained on. "
            "Set --tower to a copy of that tower."
        )
    return weights
