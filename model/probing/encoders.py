"""Frozen encoders, each as a function from clips to the hidden states of every layer."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from triveni.errors import InputError
from triveni.model.backend.device import Backend
from triveni.model.frames import PackedFrames
from triveni.model.tower.shift import NO_CACHE
from triveni.model.tower.tower import Tower
from triveni.model.tower.weights import TowerWeights
from triveni.pipeline.batch import INT16_FULL_SCALE, SAMPLE_RATE, Samples, count_frames

PACK_ALIGNMENT_FRAMES = 64
"""Pack lengths are rounded up to a multiple of this, so that kernels are reused."""

EncodeFunction = Callable[[Sequence[Samples]], list[Tensor]]
"""Returns a [T, L, D] tensor for each clip, independent of the other clips."""


def build_tower_encoder(weights: TowerWeights, backend: Backend) -> EncodeFunction:
    """Build an encoder that runs the tower on all the clips as one pack."""
    device = torch.device(backend.device)
    tower = Tower(weights, backend).to(device)

    @torch.no_grad()
    def encode_clips(clips: Sequence[Samples]) -> list[Tensor]:
        length = sum(count_frames(len(clip)) for clip in clips)
        frames = PackedFrames.from_clips(clips, length + -length % PACK_ALIGNMENT_FRAMES, device)
        x_TD, states = tower.embed_frames(frames, NO_CACHE), []
        with backend.create_autocast():
            for layer in tower.layers:
                states.append(x_TD := layer(x_TD, frames.position_T))
        states_TLD = torch.stack(states, dim=1)
        return [states_TLD[span] for span in frames.spans]

    return encode_clips


def build_transformers_encoder(
    name_or_path: str, revision: str | None, backend: Backend
) -> EncodeFunction:
    """Build an encoder from a Transformers model.

    It encodes one clip at a time, because padding changes the states of many encoders.
    """
    extractor, encoder = _load_encoder(name_or_path, revision)
    encoder.to(backend.device)

    @torch.no_grad()
    def encode_clip(clip: Samples) -> Tensor:
        try:
            inputs = extractor(
                clip.astype(np.float32) / INT16_FULL_SCALE,
                sampling_rate=SAMPLE_RATE,
                truncation=False,
                return_attention_mask=True,
                return_tensors="pt",
            )
            with backend.create_autocast():
                output = encoder(**inputs.to(backend.device), output_hidden_states=True)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{name_or_path} cannot encode a clip of {len(clip) / SAMPLE_RATE:.1f} s. Use a "
                f"16 kHz speech encoder, or lower data.max_seconds. {_describe_error(error)}"
            ) from None
        states_TLD = torch.stack(output.hidden_states[1:], dim=2)[0]
        # An extractor may pad even a single clip, as Whisper's does to 30 s.
        valid_mask = output.get("attention_mask", inputs["attention_mask"])
        return states_TLD[: math.ceil(len(states_TLD) * int(valid_mask.sum()) / valid_mask.numel())]

    return lambda clips: list(map(encode_clip, clips))


def _load_encoder(name_or_path: str, revision: str | None) -> tuple[Any, Any]:
    from transformers import AutoFeatureExtractor, AutoModel, PreTrainedModel

    options: dict[str, Any] = {"revision": revision, "trust_remote_code": False}
    cause = ""
    try:
        extractor = AutoFeatureExtractor.from_pretrained(name_or_path, **options)
        model, loading_info = AutoModel.from_pretrained(
            name_or_path, dtype=torch.float32, output_loading_info=True, **options
        )
        # Transformers initializes missing weights randomly. Only training uses the mask embedding.
        if missing := [name for name in loading_info["missing_keys"] if "masked_spec" not in name]:
            cause = f"Its checkpoint is missing the tensor {min(missing)}."
    except Exception as error:
        cause = _describe_error(error)
    if cause:  # Outside `except`, so that the Hub's error, which holds the token, is not chained.
        raise InputError(
            f"Cannot load {name_or_path}. Use a speech encoder that Transformers supports "
            f"without remote code. {cause}"
        )
    encoder_module = getattr(model, "encoder", None)
    return extractor, encoder_module if isinstance(encoder_module, PreTrainedModel) else model


def _describe_error(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"
