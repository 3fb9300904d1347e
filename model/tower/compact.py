"""Lossless compressed serialization of the tower.

A row of a quantized matrix has at most 4 or 16 distinct values, so it is stored as a codebook and
a 2-bit or 4-bit code per weight. Integers and a scale would not be exact, because each product was
rounded to bfloat16. Values are compared by bit pattern, so -0 differs from 0.

Axes: N rows, K columns, V codebook entries of a row, B bytes of a row's codes.
"""

import dataclasses
import json
from collections.abc import Iterator, Mapping

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from triveni.model.kernels.quantization import iter_row_blocks
from triveni.model.tower.weights import TowerConfig, TowerWeights

METADATA_KEY, CODES_SUFFIX, CODEBOOK_SUFFIX = "about", ":codes", ":values"
MAX_CODEBOOK_SIZE = 16


def serialize_tower(weights: TowerWeights) -> bytes:
    """Serialize `weights`, their configuration and their fingerprint as safetensors."""
    config = dataclasses.asdict(weights.config)
    metadata = {"shape": config, "fingerprint": weights.compute_fingerprint()}
    stored = {METADATA_KEY: torch.tensor(list(json.dumps(metadata).encode()), dtype=torch.uint8)}
    for name, tensor in weights.tensors.items():
        if encoded := _encode_matrix(tensor):
            stored[name + CODES_SUFFIX], stored[name + CODEBOOK_SUFFIX] = encoded
        else:
            stored[name] = tensor
    return safetensors.torch.save(stored)


def deserialize_tower(data: bytes) -> tuple[TowerWeights, str]:
    """Return the weights, and the fingerprint that was recorded at serialization."""
    stored = safetensors.torch.load(data)
    metadata = json.loads(stored.pop(METADATA_KEY).numpy().tobytes())
    weights = TowerWeights(TowerConfig(**metadata["shape"]), _LazyTensors(stored))
    return weights, metadata["fingerprint"]


class _LazyTensors(Mapping[str, Tensor]):
    """Decodes each matrix on access, so that the whole tower is never in memory as floats."""

    def __init__(self, stored: dict[str, Tensor]) -> None:
        self._stored = stored
        self._names = [
            name.removesuffix(CODES_SUFFIX) for name in stored if not name.endswith(CODEBOOK_SUFFIX)
        ]

    def __getitem__(self, name: str) -> Tensor:
        if name in self._stored:
            return self._stored[name]
        codes_NB = self._stored[name + CODES_SUFFIX]
        return _decode_matrix(codes_NB, self._stored[name + CODEBOOK_SUFFIX])

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def _encode_matrix(tensor: Tensor) -> tuple[Tensor, Tensor] | None:
    """Return the codes and the codebooks, or None if `tensor` is not a quantized matrix."""
    if tensor.dtype != torch.bfloat16 or tensor.dim() != 2 or tensor.shape[1] % 4:
        return None
    bits_NK = tensor.view(torch.uint16).numpy()
    codes_NK = np.zeros(bits_NK.shape, np.uint8)
    values = [bits_NK.min(1, keepdims=True)]
    while (is_above_NK := bits_NK > values[-1]).any():
        if len(values) == MAX_CODEBOOK_SIZE:
            return None
        codes_NK += is_above_NK
        # Set the already coded weights to 0xFFFF. This is much faster than `np.where`.
        rest_NK = bits_NK | np.subtract(is_above_NK, 1, dtype=np.uint16)
        values.append(rest_NK.min(1, keepdims=True))
    code_bits = 2 if len(values) <= 4 else 4
    codes_per_byte = 8 // code_bits
    codes_NB = np.bitwise_or.reduce(
        [codes_NK[:, index::codes_per_byte] << index * code_bits for index in range(codes_per_byte)]
    )
    values_NV = np.pad(np.hstack(values), [(0, 0), (0, 2**code_bits - len(values))])
    return torch.from_numpy(codes_NB), torch.from_numpy(values_NV).view(torch.bfloat16)


def _decode_matrix(codes_NB: Tensor, values_NV: Tensor) -> Tensor:
    """Decode with one lookup per byte, in a per-row table of all 256 byte values."""
    half_words_NV = values_NV.view(torch.uint16).long()
    bits, word_dtype = 16, torch.int32
    if values_NV.shape[1] == 4:
        half_words_NV, bits, word_dtype = _pack_pairs(half_words_NV, bits), 32, torch.int64
    words_NB = torch.empty(codes_NB.shape, dtype=word_dtype)
    for rows in iter_row_blocks(codes_NB):
        table = _pack_pairs(half_words_NV[rows], bits).to(word_dtype)
        torch.gather(table, 1, codes_NB[rows].long(), out=words_NB[rows])
    return words_NB.view(torch.bfloat16)


def _pack_pairs(values_NV: Tensor, bits: int) -> Tensor:
    """Pack every pair of a row's values into one integer, with the first in the low bits."""
    return (values_NV[:, :, None] << bits | values_NV[:, None, :]).flatten(1)
