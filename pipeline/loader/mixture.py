"""Compute each stream's sampling probability from its hours.

Planned hours and share bounds determine each language's probability. Its streams divide that in
proportion to their hours after exclusion, subject to `mixture.max_passes`.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence

from triveni.errors import InputError
from triveni.pipeline.prep.row_statistics import RowStatistics
from triveni.pipeline.settings import MixtureSettings, StreamSource
from triveni.pipeline.text.scripts import NON_SPEECH

StreamProbabilities = dict[str, float]

_CAP_ITERATIONS = 50
_EPSILON = 1e-12
_REDISTRIBUTION_KEYS: tuple[Callable[[StreamSource], Hashable], ...] = (
    lambda stream: (stream.language, stream.group),
    lambda stream: stream.language,
    lambda stream: stream.language == NON_SPEECH,
)
"""Mass that a stream cannot take is redistributed within each of these groupings, in order."""


def compute_sampling_probabilities(
    streams: Sequence[StreamSource],
    stream_statistics: Mapping[str, RowStatistics],
    settings: MixtureSettings,
    total_audio_seconds: float,
) -> StreamProbabilities:
    """Return the probability that the next row comes from each stream, by name.

    Args:
        streams: The recipe's streams.
        stream_statistics: Each stream's rows and seconds after exclusion.
        settings: The temperature, share bounds and maximum passes.
        total_audio_seconds: The audio that the whole run trains on.

    Raises:
        InputError: No speech remains, or `settings.max_passes` cannot be satisfied.
    """
    planned = _compute_planned_probabilities(streams, stream_statistics, settings)
    nonempty = [s for s in streams if planned[s.name] and stream_statistics[s.name].rows]
    weights = {
        s.name: planned[s.name] * _get_retained_fraction(s, stream_statistics[s.name])
        for s in nonempty
    }

    def distribute_mass(caps: StreamProbabilities) -> StreamProbabilities:
        masses, unassigned = dict.fromkeys(planned, 0.0), dict(planned)
        for key in _REDISTRIBUTION_KEYS:
            for members in _group_streams(streams, key):
                _assign_mass([s.name for s in members], unassigned, masses, weights, caps)
        if sum(unassigned.values()) > _EPSILON * len(streams):
            raise InputError(
                "The run would repeat all its speech more than mixture.max_passes="
                f"{settings.max_passes} times. Shorten it, add data, or raise that cap."
            )
        return masses

    masses = distribute_mass(dict.fromkeys(weights, 1.0))
    if settings.max_passes:
        # Redistribution changes the mean row duration, and therefore the sampled row count.
        for _ in range(_CAP_ITERATIONS):
            row_count = estimate_sampled_row_count(masses, stream_statistics, total_audio_seconds)
            cap_per_row = settings.max_passes / row_count
            caps = {s.name: cap_per_row * stream_statistics[s.name].rows for s in nonempty}
            caps |= {s.name: 1.0 for s in nonempty if s.language == NON_SPEECH}
            masses = distribute_mass(caps)
    return masses


def estimate_sampled_row_count(
    probabilities: StreamProbabilities,
    stream_statistics: Mapping[str, RowStatistics],
    total_audio_seconds: float,
) -> float:
    """Return the expected number of rows in `total_audio_seconds` of sampled audio."""
    return total_audio_seconds / sum(
        mass * stream_statistics[name].seconds / stream_statistics[name].rows
        for name, mass in probabilities.items()
        if mass
    )


def is_stream_sampled(stream: StreamSource, settings: MixtureSettings) -> bool:
    """Return whether both the stream's weight and its group's maximum share are positive."""
    return stream.weight > 0 and settings.get_share_bounds(stream.group).max > 0


def _compute_planned_probabilities(
    streams: Sequence[StreamSource],
    statistics: Mapping[str, RowStatistics],
    settings: MixtureSettings,
) -> StreamProbabilities:
    """Divide probability among groups by tempered hours, and within each by weighted hours."""
    hours = {s.name: s.hours or statistics[s.name].seconds / 3600 for s in streams}
    sampled = [s for s in streams if hours[s.name] and is_stream_sampled(s, settings)]
    languages = {s.language for s in sampled if statistics[s.name].rows}
    groups = _group_streams([s for s in sampled if s.language in languages], lambda s: s.group)
    sizes = {g[0].group: sum(hours[s.name] for s in g) ** settings.temperature for g in groups}
    shares = _compute_bounded_shares(sizes, settings)
    masses = dict.fromkeys(hours, 0.0)
    for members in groups:
        weighted = {s.name: hours[s.name] * s.weight for s in members}
        share = shares[members[0].group]
        masses |= {name: share * part / sum(weighted.values()) for name, part in weighted.items()}
    if not any(masses[s.name] for s in streams if s.language != NON_SPEECH):
        causes = (
            f"{s.name}: {statistics[s.name].format_drop_counts() or 'it is empty'}"
            if not statistics[s.name].rows
            else f"{s.name}: it has no speech, no weight or no share"
            for s in streams
        )
        raise InputError("\n  ".join(["No speech is left to train on. Add a stream.", *causes]))
    total = sum(masses.values())
    return {name: mass / total for name, mass in masses.items()}


def _compute_bounded_shares(
    sizes: Mapping[str, float], settings: MixtureSettings
) -> StreamProbabilities:
    """Normalize `sizes`, clamping each group that violates a bound, until none does."""
    bounds = {group: settings.get_share_bounds(group) for group in sizes}
    frozen = {group: share.min for group, share in bounds.items() if share.min == share.max}
    while True:
        free = {group: size for group, size in sizes.items() if group not in frozen}
        remaining = max(1 - sum(frozen.values()), 0)
        shares = {group: remaining * size / sum(free.values()) for group, size in free.items()}
        clamped = {g: min(max(share, bounds[g].min), bounds[g].max) for g, share in shares.items()}
        if clamped == shares:
            return frozen | shares
        frozen |= {group: share for group, share in clamped.items() if share != shares[group]}


def _get_retained_fraction(stream: StreamSource, statistics: RowStatistics) -> float:
    """Return the fraction that exclusion kept, or 1 if the hours were measured after exclusion."""
    return statistics.seconds / statistics.seconds_before if stream.hours else 1.0


def _assign_mass(
    names: list[str],
    unassigned: StreamProbabilities,
    masses: StreamProbabilities,
    weights: StreamProbabilities,
    caps: StreamProbabilities,
) -> None:
    """Move the `unassigned` mass of `names` into `masses`, by weight and up to `caps`, in place."""
    total = remaining = sum(unassigned[name] for name in names)
    while remaining > _EPSILON and (uncapped := [n for n in names if masses[n] < caps.get(n, 0)]):
        per_weight = remaining / sum(weights[name] for name in uncapped)
        for name in uncapped:
            new_mass = min(masses[name] + per_weight * weights[name], caps[name])
            remaining -= new_mass - masses[name]
            masses[name] = new_mass
    for name in names:
        unassigned[name] *= remaining / total if remaining > _EPSILON else 0


def _group_streams(
    streams: Sequence[StreamSource], key: Callable[[StreamSource], Hashable]
) -> list[list[StreamSource]]:
    parts = defaultdict(list)
    for stream in streams:
        parts[key(stream)].append(stream)
    return list(parts.values())
