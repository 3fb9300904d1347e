"""The format-independent representation of a manifest row, and the names of the splits."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from triveni.pipeline.prep.split_keys import make_recording_key, make_speaker_key

TRAIN, DEV, TEST = SPLITS = ("train", "dev", "test")
MAX_TIMESTAMP_S = 1e6
_SPLIT_WORDS = {
    TRAIN: {"train", "training"},
    DEV: {"dev", "development", "val", "valid", "validation"},
    TEST: {"test", "testing", "eval", "evaluation"},
}


@dataclass(slots=True)
class ManifestEntry:
    """One clip of a manifest.

    Each import stage sets further fields, and the first to reject the entry sets `drop_reason`.
    """

    manifest_path: Path
    line_number: int
    raw_audio_path: str = ""
    """The audio path exactly as written in the manifest."""
    text: str = ""
    id: str = ""
    speaker: str = ""
    language: str = ""
    split: str = ""
    start_s: float | None = None
    end_s: float | None = None
    """The segment's end. If `start_s` is None, the file duration that the manifest declares."""
    channel: int | None = None
    """The zero-based channel index. None downmixes all channels."""
    channel_label: str = ""
    """The value of a channel column, which gives `channel` once the file is located."""
    resolved_audio_path: str = ""
    duration_s: float = 0
    drop_reason: str = ""
    drop_detail: str = ""

    @property
    def location(self) -> str:
        """The line number and the manifest's file name, for messages."""
        return f"line {self.line_number} of {self.manifest_path.name}"

    @property
    def row_id(self) -> str:
        """The manifest's id, or else the audio path with the segment's start and the channel."""
        start = "" if self.start_s is None else f"@{self.start_s}"
        channel = "" if self.channel is None else f"#{self.channel}"
        return self.id or self.normalized_audio_path + start + channel

    @property
    def speaker_key(self) -> str | None:
        """The normalized speaker id that the leakage filter compares, if any."""
        return make_speaker_key("", self.speaker)

    @property
    def recording_key(self) -> str | None:
        """The normalized recording id that the leakage filter compares, if any."""
        return make_recording_key("", self.normalized_audio_path)

    @property
    def normalized_audio_path(self) -> str:
        """`raw_audio_path` with forward slashes, and without quotes or a `file://` prefix."""
        return self.raw_audio_path.strip('"').replace("\\", "/").removeprefix("file://")

    def mark_dropped(self, reason: str, detail: str = "") -> Self:
        """Record the drop reason unless the entry already has one, and return the entry."""
        if not self.drop_reason:
            self.drop_reason, self.drop_detail = reason, detail
        return self

    def set_segment(self, start_s: float, end_s: float | None) -> Self:
        """Set the segment boundaries, or drop the entry if they are invalid. Return the entry.

        An `end_s` of None is the end of the recording.
        """
        is_end_valid = end_s is None or start_s < end_s < MAX_TIMESTAMP_S
        if not (0 <= start_s < MAX_TIMESTAMP_S and is_end_valid):
            return self.mark_dropped("bad_times", f"its segment is from {start_s} to {end_s} s")
        self.start_s, self.end_s = start_s, end_s
        return self


def infer_split(name: str) -> str:
    """Return the split in a name such as `cuts_train.jsonl`, or "" unless it has exactly one."""
    words = set(re.findall("[a-z]+", name.lower()))
    splits = [split for split in SPLITS if words & _SPLIT_WORDS[split]]
    return splits[0] if len(splits) == 1 else ""
