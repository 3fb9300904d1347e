"""An on-disk cache of the two slow steps of loading a tower: its SHA-256, and conversion to int8.

The cache never changes a result. An entry that is missing, corrupt or unwritable is recomputed.
"""

import dataclasses
import logging
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor
from xxhash import xxh3_128

from triveni.model.kernels.quantization import QuantizedWeight, quantize_weight
from triveni.model.tower.weights import MATRIX_NAME, TowerWeights
from triveni.storage.filesystems import expand_home
from triveni.storage.store import compute_short_digest

logger = logging.getLogger(__name__)

CACHE_FORMAT_VERSION = 1
"""Increment this if the layout or the result of `quantize_weight` changes."""
CACHE_DIRECTORY_VARIABLE = "TRIVENI_TOWER_CACHE"
DEFAULT_CACHE_DIRECTORY = "~/.cache/triveni/towers"
MIN_FREE_BYTES = 1 << 30
"""The disk space that a write must leave free, so that it never makes another writer fail."""


def get_cache_directory() -> Path:
    """Return the directory of this format version, which may not exist yet."""
    root = os.environ.get(CACHE_DIRECTORY_VARIABLE) or DEFAULT_CACHE_DIRECTORY
    return expand_home(root) / f"v{CACHE_FORMAT_VERSION}"


def has_fingerprint(weights: TowerWeights, fingerprint: str) -> bool:
    """Return whether `weights` have `fingerprint`. Unchanged files are hashed only once."""
    if weights.file_signature is None:
        return weights.compute_fingerprint() == fingerprint
    name = compute_short_digest([weights.file_signature, fingerprint])
    marker = get_cache_directory() / "verified" / name
    with suppress(OSError):
        if marker.exists():
            return True
    if weights.compute_fingerprint() != fingerprint:
        return False
    with suppress(OSError):
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()
    return True


def attach_int8_weights(weights: TowerWeights, fingerprint: str) -> TowerWeights:
    """Return `weights` with `quantized` set, memory-mapped from the cache if it has them."""
    path = get_cache_directory() / f"{fingerprint}.safetensors"
    names = [name for name in weights.tensors if name.endswith(f".{MATRIX_NAME}")]
    if (tensors := _read_entry(path, fingerprint)) is None:
        tensors = {
            f"{name}:{field}": tensor.contiguous()
            for name in names
            for field, tensor in quantize_weight(weights.tensors[name])._asdict().items()
        }
        try:
            _write_entry(path, fingerprint, tensors, weights)
        except (OSError, SafetensorError) as error:
            logger.warning(
                f"Cannot cache the int8 tower in {path.parent} ({error}), so every start converts "
                f"it. Set {CACHE_DIRECTORY_VARIABLE} to a writable directory with free space."
            )
    quantized = {
        name: QuantizedWeight(*(tensors[f"{name}:{field}"] for field in QuantizedWeight._fields))
        for name in names
    }
    return dataclasses.replace(weights, quantized=quantized)


def _read_entry(path: Path, fingerprint: str) -> dict[str, Tensor] | None:
    with suppress(OSError, SafetensorError), safe_open(path, "pt") as file:
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if file.metadata() == _compute_metadata(fingerprint, tensors):
            return tensors
    return None


def _write_entry(
    path: Path, fingerprint: str, tensors: dict[str, Tensor], source: TowerWeights
) -> None:
    """Write `path` atomically, unless another process is writing to the cache.

    A rename leaves other processes' mappings of the previous file valid. The checksum detects a
    file that a power failure left incomplete, so there is no fsync.
    """
    from filelock import FileLock, Timeout

    staging_directory = path.parent / "staging"
    path.parent.mkdir(parents=True, exist_ok=True)
    with suppress(Timeout), FileLock(path.parent / "write.lock", timeout=0):
        shutil.rmtree(staging_directory, ignore_errors=True)  # A killed writer leaves it.
        required_bytes = MIN_FREE_BYTES + sum(tensor.nbytes for tensor in tensors.values())
        if shutil.disk_usage(path.parent).free < required_bytes:
            raise OSError(f"it needs {required_bytes / 1e9:.1f} GB of free space")
        # All models share the entry. A bundled tower's fingerprint is only what its package states,
        # and a memory-mapped file may have been overwritten during the conversion.
        if source.compute_fingerprint() != fingerprint:
            return
        staging_directory.mkdir()
        try:
            staged = staging_directory / path.name
            safetensors.torch.save_file(tensors, staged, _compute_metadata(fingerprint, tensors))
            staged.chmod(staging_directory.stat().st_mode & 0o666)  # safetensors ignores the umask.
            staged.replace(path)
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)


def _compute_metadata(fingerprint: str, tensors: Mapping[str, Tensor]) -> dict[str, str]:
    digest = xxh3_128()
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.numpy().data)
    return {"fingerprint": fingerprint, "checksum": digest.hexdigest()}
