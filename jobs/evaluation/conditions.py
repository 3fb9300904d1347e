"""Acoustic conditions for robustness evaluation: clean, noise, babble and reverberation."""

from collections.abc import Sequence
from typing import NamedTuple

from triveni.errors import InputError, format_suggestion
from triveni.pipeline.batch import Effect, EffectKind, Samples
from triveni.seeding import derive_seed

CLEAN = "clean"


class Corruption(NamedTuple):
    """The effect and the levels of one acoustic condition."""

    kind: EffectKind
    snr_db: float = 0
    rt60_seconds: float = 0


CORRUPTIONS = {
    "noise-10db": Corruption(EffectKind.NOISE, snr_db=10),
    "noise-5db": Corruption(EffectKind.NOISE, snr_db=5),
    "babble-10db": Corruption(EffectKind.BABBLE, snr_db=10),
    "reverb-0.6s": Corruption(EffectKind.REVERB, rt60_seconds=0.6),
    "reverb-0.9s": Corruption(EffectKind.REVERB, rt60_seconds=0.9),
    "reverb-0.6s-noise-10db": Corruption(EffectKind.REVERB_NOISE, snr_db=10, rt60_seconds=0.6),
}


def parse_conditions(corruptions: Sequence[str]) -> list[str]:
    """Expand `--corrupt` values into condition names. CLEAN is always first, as their baseline."""
    for name in corruptions:
        if name not in (valid_names := [*CORRUPTIONS, CLEAN, "all"]):
            raise InputError(
                f"There is no corruption {name!r}. {format_suggestion(name, valid_names)}"
            )
    return [CLEAN, *(name for name in CORRUPTIONS if name in corruptions or "all" in corruptions)]


def apply_condition(condition: str, clips: list[Samples], clip_ids: Sequence[str]) -> list[Samples]:
    """Corrupt `clips`. A clip's id seeds its noise and room, and the following clips are babble."""
    if condition == CLEAN:
        return clips
    from triveni.model.augment.corruptions import corrupt_clip

    kind, snr_db, rt60_seconds = CORRUPTIONS[condition]
    effects = [Effect(kind, derive_seed(clip_id), snr_db) for clip_id in clip_ids]
    return [
        corrupt_clip(clip, effect, rt60_seconds, clips[index + 1 :] + clips[:index])
        for index, (clip, effect) in enumerate(zip(clips, effects, strict=True))
    ]
