"""Compute throughput and detect error rate spikes from a run's step and dev logs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

THROUGHPUT_WINDOW_STEPS = 200
DATA_WAIT_THRESHOLD = 0.05
"""Trainers that wait for data for less than this fraction of the time are the bottleneck."""
SPIKE_MIN_RATIO, SPIKE_MIN_POINTS = 1.25, 3

LogRecords = Sequence[dict[str, Any]]


@dataclass(frozen=True, kw_only=True)
class Throughput:
    """Training speed and data loading statistics, averaged over recent steps."""

    step_seconds: float
    frames_per_second: float
    waiting_share: float
    bottleneck: str
    """`trainer`, `decode` or `network`."""
    download_bytes_per_second: float
    cache_hit_share: float | None

    @classmethod
    def from_step_records(cls, step_records: LogRecords) -> Self:
        """Aggregate records of `steps.jsonl`.

        The first step after a start fills the buffer and compiles, so it is ignored if there are
        other steps.
        """
        steady = [record for record in step_records if not record.get("first")] or step_records

        def sum_field(name: str) -> float:
            return sum(record.get(name, 0) for record in steady)

        waiting_share = sum_field("data_wait") / sum_field("seconds")
        slower_stage = "network" if sum_field("read_wait") > sum_field("decode_wait") else "decode"
        read_bytes = sum_field("cached_bytes") + sum_field("downloaded_bytes")
        return cls(
            step_seconds=sum_field("seconds") / len(steady),
            frames_per_second=sum_field("frames") / sum_field("seconds"),
            waiting_share=waiting_share,
            bottleneck="trainer" if waiting_share < DATA_WAIT_THRESHOLD else slower_stage,
            download_bytes_per_second=sum_field("downloaded_bytes") / sum_field("seconds"),
            cache_hit_share=sum_field("cached_bytes") / read_bytes if read_bytes else None,
        )


class ErrorRateSpike(NamedTuple):
    """A language whose latest dev CER is far above its best. Rates are percentages."""

    language: str
    best_cer: float
    best_step: int
    cer: float

    def __str__(self) -> str:
        return (
            f"Dev CER of {self.language} has risen to {self.cer:.1f}% from {self.best_cer:.1f}% "
            f"at step {self.best_step}. `triveni steer` can raise its share."
        )


def get_cer_by_language(scores: dict[str, dict[str, Any]]) -> dict[str, float]:
    """Return the CER of each language in `scores` that has at least one clip."""
    return {language: score["cer"] for language, score in scores.items() if score["clips"]}


def format_error_rates(cer_by_language: dict[str, float]) -> str:
    """Format the rates as `en 4.2, hi 12.0`."""
    return ", ".join(f"{language} {rate:.1f}" for language, rate in cer_by_language.items())


def find_error_rate_spikes(dev_records: LogRecords) -> list[ErrorRateSpike]:
    """Find the languages whose latest CER exceeds their lowest by both `SPIKE_MIN_*` thresholds."""
    rates = {record["step"]: get_cer_by_language(record["languages"]) for record in dev_records}
    spikes = []
    for language, cer in rates[max(rates)].items() if rates else ():
        best, step = min((cers[language], step) for step, cers in rates.items() if language in cers)
        if cer > max(SPIKE_MIN_RATIO * best, best + SPIKE_MIN_POINTS):
            spikes.append(ErrorRateSpike(language, best, step, cer))
    return spikes
