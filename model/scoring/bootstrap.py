"""95% bootstrap confidence intervals. Speakers are resampled, since their clips are correlated."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from triveni.model.scoring.score import ERROR_RATES, Score
from triveni.seeding import derive_rng

RESAMPLE_COUNT = 1000
_FIELDS = list(vars(Score()))
_NUMERATORS = [_FIELDS.index(numerator) for numerator, _ in ERROR_RATES.values()]
_DENOMINATORS = [_FIELDS.index(denominator) for _, denominator in ERROR_RATES.values()]


def compare_with_bootstrap(
    systems: Sequence[Sequence[Score]], speakers: Sequence[Hashable]
) -> list[dict[str, Any]]:
    """Return each system's error rates, their intervals, and its differences from the first system.

    All systems use the same resamples, so the differences are paired.

    Args:
        systems: For each system, the scores of the same clips in the same order.
        speakers: The speaker of each clip.
    """
    index_by_speaker: dict[Hashable, int] = {}
    speaker_indices = [index_by_speaker.setdefault(key, len(index_by_speaker)) for key in speakers]
    counts = np.zeros((len(index_by_speaker), len(systems), len(_FIELDS)))
    for index, scores in enumerate(systems):
        rows = np.array([list(vars(score).values()) for score in scores])
        np.add.at(counts[:, index], speaker_indices, rows.reshape(-1, len(_FIELDS)))
    totals = [Score(**dict(zip(_FIELDS, map(int, row), strict=True))) for row in counts.sum(0)]
    counts = counts[counts[:, 0, _FIELDS.index("clips")] > 0]
    resampled = _resample_rates(counts)

    summaries = []
    for index, total in enumerate(totals):
        rates, samples = total.compute_rates(), resampled[:, index]
        summary: dict[str, Any] = {**rates, "clips": total.clips, "speakers": len(counts)}
        summary["intervals"] = _compute_intervals(samples)
        if index:
            baseline_rates = totals[0].compute_rates()
            summary["differences"] = {
                name: rate - baseline
                for name, baseline in baseline_rates.items()
                if baseline is not None and (rate := rates[name]) is not None
            }
            summary["difference_intervals"] = _compute_intervals(samples - resampled[:, 0])
            summary["relative_differences"] = {
                name: 100 * difference / baseline
                for name, difference in summary["differences"].items()
                if (baseline := baseline_rates[name])
            }
            with np.errstate(divide="ignore", invalid="ignore"):
                ratios = samples / resampled[:, 0]
            summary["relative_intervals"] = _compute_intervals(100 * ratios - 100)
        summaries.append(summary)
    return summaries


def _resample_rates(counts: np.ndarray) -> np.ndarray:
    """Map [speaker, system, field] counts to [resample, system, rate] percentages.

    A single speaker gives no estimate of the variance, and so no resamples.
    """
    rng, speaker_count = derive_rng("bootstrap"), len(counts)
    sums = np.zeros((RESAMPLE_COUNT * (speaker_count > 1), *counts.shape[1:]))
    for total in sums:
        drawn = rng.integers(speaker_count, size=speaker_count)
        total[:] = np.tensordot(np.bincount(drawn, minlength=speaker_count), counts, 1)
    with np.errstate(invalid="ignore"):
        return 100 * sums[..., _NUMERATORS] / sums[..., _DENOMINATORS]


def _compute_intervals(resampled: np.ndarray) -> dict[str, list[float]]:
    columns = {name: c[np.isfinite(c)] for name, c in zip(ERROR_RATES, resampled.T, strict=True)}
    return {name: np.percentile(c, [2.5, 97.5]).tolist() for name, c in columns.items() if len(c)}
