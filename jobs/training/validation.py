"""Transcribe and score the dev set during training."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from triveni.model.scoring.score import Score, compute_percentage
from triveni.pipeline.prep.clips import read_clips
from triveni.storage.store import Store

if TYPE_CHECKING:
    from triveni.model.inference.recogniser import Recogniser

CLIPS_PER_BATCH = 512


class DevClipScore(NamedTuple):
    """One clip's error counts, and whether its language was identified correctly."""

    language: str
    score: Score
    is_language_correct: bool


def score_dev_clips(recogniser: "Recogniser", files: Sequence[Store]) -> list[DevClipScore]:
    """Transcribe the clips in `files`, and score each hypothesis against its reference."""
    scores = []
    for clips in itertools.batched(read_clips(files), CLIPS_PER_BATCH):
        hypotheses = recogniser.transcribe([clip.samples for clip in clips])
        for clip, hypothesis in zip(clips, hypotheses, strict=True):
            reference = clip.native if recogniser.is_native else clip.text
            score = Score.from_texts(reference, hypothesis.text)
            scores.append(DevClipScore(clip.language, score, hypothesis.language == clip.language))
    return scores


def aggregate_by_language(
    clip_scores: Iterable[DevClipScore],
) -> dict[str, dict[str, float | None]]:
    """Return each language's clip count, and its error rates and LID accuracy in percent."""
    scores, correct = defaultdict[str, Score](Score), defaultdict[str, int](int)
    for language, score, is_correct in clip_scores:
        scores[language] += score
        correct[language] += is_correct and score.clips
    return {
        language: {rate: score.compute_rates()[rate] for rate in ("cer", "wer", "script_error")}
        | {"lid_accuracy": compute_percentage(correct[language], score.clips), "clips": score.clips}
        for language, score in sorted(scores.items())
    }
