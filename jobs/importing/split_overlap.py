"""Measure each language's speaker and recording overlap between training and held-out rows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence, Set

from triveni.pipeline.manifests.entries import TEST, TRAIN, ManifestEntry
from triveni.plural import format_count


class LanguageSplit:
    """The training and held-out entries of one language, and their overlap."""

    def __init__(
        self, entries: Sequence[ManifestEntry], excluded_speakers: Set[str] = frozenset()
    ) -> None:
        """`excluded_speakers` are the speaker keys that other languages hold out."""
        self.training_entries = [entry for entry in entries if entry.split == TRAIN]
        self.held_out_entries = [entry for entry in entries if entry.split != TRAIN]
        held_out_keys = filter(None, (entry.speaker_key for entry in self.held_out_entries))
        self.excluded_speakers = {*excluded_speakers, *held_out_keys}
        training_keys = [*filter(None, (entry.speaker_key for entry in self.training_entries))]
        self.overlapping_row_count = sum(key in self.excluded_speakers for key in training_keys)
        self.unknown_speaker_row_count = sum(not entry.speaker_key for entry in entries)
        self.has_speakers = self.unknown_speaker_row_count < len(entries)
        is_fully_overlapping = 0 < self.overlapping_row_count == len(training_keys)
        self.is_speaker_disjoint = self.has_speakers and not is_fully_overlapping
        """False also if excluding the held-out speakers would leave no training speaker."""

    @property
    def is_recording_disjoint(self) -> bool:
        """Whether the rows are segments, and no recording is on both sides of the split."""
        has_segments = any(entry.start_s for entry in self.training_entries)
        keys = {entry.recording_key for entry in self.training_entries}
        return has_segments and keys.isdisjoint(e.recording_key for e in self.held_out_entries)

    def format_warnings(self, language_name: str) -> Iterator[str]:
        """Yield warnings about an empty split, speaker overlap and excluded training rows."""
        prefix = f"The {language_name} split is not speaker-disjoint"
        caveat = "Scores will be better than on new speakers."
        if not self.training_entries:
            yield f"{language_name} has no training rows."
        elif not any(entry.split == TEST for entry in self.held_out_entries):
            yield f"{language_name} has no test rows, as too few could be imported or held out."
        elif not self.has_speakers:
            remedy = "Add a speaker column, or name it with --speaker-column."
            yield f"{prefix}, as the manifest names no speakers. {caveat} {remedy}"
        elif not self.is_speaker_disjoint:
            yield f"{prefix}, as that would leave no speaker to train on. {caveat}"
        elif self.unknown_speaker_row_count:
            rows = format_count(self.unknown_speaker_row_count, "row that names", "rows that name")
            yield f"{prefix} for the {rows} no speaker."
        if self.is_speaker_disjoint and self.overlapping_row_count:
            rows = format_count(self.overlapping_row_count, f"{language_name} training row")
            yield f"Training will exclude {rows} with a speaker of the dev or test split."


def build_language_splits(kept_entries: Sequence[ManifestEntry]) -> dict[str, LanguageSplit]:
    """Return the split of each language code. A held-out speaker is excluded in all languages."""
    by_language = defaultdict(list)
    for entry in kept_entries:
        by_language[entry.language].append(entry)
    splits = map(LanguageSplit, by_language.values())
    excluded = {key for s in splits if s.is_speaker_disjoint for key in s.excluded_speakers}
    return {code: LanguageSplit(entries, excluded) for code, entries in sorted(by_language.items())}
