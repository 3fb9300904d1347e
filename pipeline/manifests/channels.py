"""Resolve the values of a manifest's channel column against the channels of its audio files."""

import functools
import re
from collections import defaultdict
from collections.abc import Sequence

from triveni.pipeline.audio import count_channels
from triveni.pipeline.manifests.entries import ManifestEntry
from triveni.pipeline.manifests.tabular import JSON_FORMATS, build_line_error, get_format_suffix

NEMO_CHANNEL_COLUMN = "channel_selector"
CHANNEL_INDEX_BY_NAME = {"left": 0, "l": 0, "a": 0, "right": 1, "r": 1, "b": 1}
_DOWNMIX_LABELS = ("average", "both", "all", "mix", "mixed", "stereo", "mono")
_CHANNEL_NUMBERS_PATTERN = re.compile(
    r"\[?(?:ch(?:annel)?[ _]?)?(\d{1,3}(?:\.0)?(?:, ?\d{1,3})*)\]?"
)


def is_channel_label(label: str) -> bool:
    """Return whether `label` names a channel (`left`, `B`) or numbers one (`ch2`, `[0, 1]`)."""
    return label.lower() in CHANNEL_INDEX_BY_NAME or bool(_parse_channel_numbers(label.lower()))


def resolve_channels(
    entries: Sequence[ManifestEntry], first_channel: int | None, is_nemo: bool
) -> None:
    """Set `channel` from `channel_label` in the entries of one manifest, or drop the entry.

    Args:
        entries: Entries whose `resolved_audio_path` is set.
        first_channel: The number that the manifest gives the left channel. None infers it.
        is_nemo: Whether the labels are NeMo's `channel_selector` values, which are zero-based.

    Raises:
        InputError: `first_channel` is None and cannot be inferred.
    """
    get_channel_count = functools.cache(count_channels)
    labelled = [e for e in entries if e.channel_label and e.channel_label not in _DOWNMIX_LABELS]
    labels_by_file = defaultdict(set)
    for entry in labelled:
        labels_by_file[entry.resolved_audio_path].add(entry.channel_label)
    selections = []
    for entry in labelled:
        channel_count = get_channel_count(entry.resolved_audio_path)
        # The label of a mono file describes its origin, unless the file has two channel labels.
        is_channel = map(is_channel_label, labels_by_file[entry.resolved_audio_path])
        if channel_count > 1 or (channel_count == 1 and (is_nemo or sum(is_channel) > 1)):
            selections.append((entry, channel_count))
    if first_channel is None:
        first_channel = 0 if is_nemo else _infer_first_channel(selections)
    for entry, channel_count in selections:
        label = entry.channel_label
        indices = [number - first_channel for number in _parse_channel_numbers(label)]
        indices = [CHANNEL_INDEX_BY_NAME[label]] if label in CHANNEL_INDEX_BY_NAME else indices
        if channel_count == 1 and not is_nemo:
            entry.mark_dropped("bad_channel", "its file is mono, but has several channel labels")
        elif len(indices) == 1 and 0 <= indices[0] < channel_count:
            entry.channel = indices[0] if channel_count > 1 else None
        elif sorted(indices) != list(range(channel_count)):
            entry.mark_dropped(
                "bad_channel",
                f"{label!r} is not left, right or a channel from {first_channel} to "
                f"{first_channel + channel_count - 1}. See --first-channel and --ignore-column",
            )


def _parse_channel_numbers(label: str) -> list[int]:
    match = _CHANNEL_NUMBERS_PATTERN.fullmatch(label)
    return [int(float(number)) for number in match[1].split(",")] if match else []


def _infer_first_channel(selections: Sequence[tuple[ManifestEntry, int]]) -> int:
    """Infer whether channel numbers start at 0 or 1, from `(entry, channel_count)` pairs."""
    numbered = [
        (entry, number, channel_count)
        for entry, channel_count in selections
        for number in _parse_channel_numbers(entry.channel_label)
        if channel_count > 1
    ]
    if not numbered or any(number == 0 for _, number, _ in numbered):
        return 0
    # One number on every row may be a channel count, so it is no evidence.
    entry, first_number, _ = numbered[0]
    is_varied = any(number != first_number for _, number, _ in numbered)
    has_last_channel = any(number == channel_count for _, number, channel_count in numbered)
    if has_last_channel and is_varied:
        return 1
    if get_format_suffix(entry.manifest_path) in JSON_FORMATS and not has_last_channel:
        return 0
    raise build_line_error(
        entry.manifest_path,
        entry.line_number,
        f"has the channel {entry.channel_label}, and no row shows whether channels are numbered "
        "from 0 or from 1. Give --first-channel 0 or 1, or --ignore-column to mix all channels.",
    )
