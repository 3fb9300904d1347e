"""Deterministic corruptions for robustness evaluation, applied by the training augmenter."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch

from triveni.model.augment.augmenter import BABBLE_SPEAKER_COUNT, Augmenter
from triveni.model.frames import PackedFrames
from triveni.pipeline.batch import (
    FRAME_SAMPLES,
    INT16_FULL_SCALE,
    Effect,
    EffectKind,
    Pack,
    Samples,
    Utterance,
    concatenate_clips,
    count_frames,
)
from triveni.pipeline.text.labels import Labels

EVAL_ROOM_COUNT = 32
CORRUPTION_SEED = -1
"""No recipe can use this seed, so these rooms and noises never occur in training."""
_CPU = torch.device("cpu")
_SPEECH_LABELS = Labels((), (), 0, ())


def corrupt_clip(
    clip: Samples, effect: Effect, rt60_seconds: float, babble_clips: Sequence[Samples]
) -> Samples:
    """Apply `effect` to `clip`. Babble mixes `babble_clips`, or becomes noise if there are none."""
    if not count_frames(len(clip)):
        return clip
    sources = [other for other in babble_clips if count_frames(len(other))][:BABBLE_SPEAKER_COUNT]
    clips = [clip, *sources * (effect.kind is EffectKind.BABBLE)]
    utterances = [
        Utterance(len(c), _SPEECH_LABELS, None if n else effect) for n, c in enumerate(clips)
    ]
    samples = concatenate_clips(clips, sum(utterance.num_frames for utterance in utterances))
    packs = [Pack(tuple(utterances), samples)]
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)  # Rounding depends on the thread count, which differs by worker.
    try:
        frames = _get_augmenter(rt60_seconds)(PackedFrames.from_packs(packs, _CPU), packs)
    finally:
        torch.set_num_threads(thread_count)
    sample_count = min(len(clip), count_frames(len(clip)) * FRAME_SAMPLES)
    return np.rint(frames.audio.numpy()[:sample_count] * (INT16_FULL_SCALE - 1)).astype(np.int16)


@cache
def _get_augmenter(rt60_seconds: float) -> Augmenter:
    room_count = EVAL_ROOM_COUNT if rt60_seconds else 0
    return Augmenter(
        room_count=room_count, rt60_seconds=(rt60_seconds,) * 2, seed=CORRUPTION_SEED, device=_CPU
    )
