"""`import --after RUN`: match the manifest's speakers with those of the run to be fine-tuned."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from triveni.errors import InputError
from triveni.jobs.run_directory.layout import RunDirectory
from triveni.jobs.run_directory.parent import is_training_data_known
from triveni.pipeline.manifests.entries import DEV, TEST, ManifestEntry
from triveni.pipeline.prep.directory import Summary
from triveni.pipeline.prep.exclusion import Exclusion
from triveni.pipeline.prep.split_keys import is_recording_key, is_speaker_key
from triveni.pipeline.text.scripts import NON_SPEECH, LanguageTable
from triveni.plural import format_count
from triveni.storage.store import Store

KeysByCorpus = dict[str, set[str]]
"""Split keys without their corpus, as a `ManifestEntry` has them, by corpus."""


@dataclass(frozen=True)
class ParentRun:
    """The split keys and added languages of a run. The default is a run without any."""

    trained_keys: KeysByCorpus = field(default_factory=dict)
    dev_keys: KeysByCorpus = field(default_factory=dict)
    eval_keys: KeysByCorpus = field(default_factory=dict)
    added_languages: LanguageTable = field(default_factory=dict)
    has_all_speaker_ids: bool = True

    def get_keys_by_corpus(self) -> KeysByCorpus:
        """Return the keys of all splits."""
        merged: KeysByCorpus = defaultdict(set)
        for split in (self.trained_keys, self.dev_keys, self.eval_keys):
            for corpus, keys in split.items():
                merged[corpus] |= keys
        return merged


def read_parent_run(location: str) -> ParentRun:
    """Read the prep files of the run at `location`, which cover its ancestors too."""
    run = RunDirectory(Store(location).to_absolute())
    if not (run.is_run and run.prep.has_record(Summary)):
        raise InputError(
            f"--after {location} is not a run directory that has finished prep. A package does "
            "not record its training speakers, so omit --after to fine-tune one."
        )
    summary, exclusion = run.prep.load_record(Summary), run.prep.load_record(Exclusion)
    exclusion, trained_keys = exclusion.normalize_keys(), run.prep.read_trained_keys()
    recipe = run.read_recipe()
    assert recipe
    speech = (summary.streams[s.name] for s in recipe.streams if s.language != NON_SPEECH)
    has_unknown_speakers = any(statistics.unknown_speaker_rows for statistics in speech)
    return ParentRun(
        trained_keys=_group_by_corpus(trained_keys),
        dev_keys=_group_by_corpus(exclusion.dev_keys),
        eval_keys=_group_by_corpus(exclusion.eval_keys),
        added_languages=summary.added,
        has_all_speaker_ids=is_training_data_known(run) and not has_unknown_speakers,
    )


def _group_by_corpus(keys: Iterable[str]) -> KeysByCorpus:
    groups = defaultdict(set)
    for key in keys:
        if is_speaker_key(key) or is_recording_key(key):
            kind, corpus, value = key.split(":", 2)
            groups[corpus].add(f"{kind}::{value}")
    return dict(groups)


class ParentSpeakers:
    """The keys of a `ParentRun`, as they apply to an import into `corpus`."""

    def __init__(self, run: ParentRun, corpus: str) -> None:
        self._run, self._corpus = run, corpus
        self._trained_keys = run.trained_keys.get(corpus, set())
        self.avoided_keys = set[str]().union(*run.trained_keys.values(), *run.dev_keys.values())
        """The run's training and dev keys in any corpus. Equal ids may be the same person."""

    def was_trained_on(self, entry: ManifestEntry) -> bool:
        """Return whether the run trained on the speaker or the recording of `entry`."""
        return bool(self._trained_keys) and not self._trained_keys.isdisjoint(
            (entry.speaker_key, entry.recording_key)
        )

    def drop_trained_held_out_rows(self, entries: Sequence[ManifestEntry]) -> None:
        """Drop the manifest's own dev and test rows that are not held out from the run."""
        for entry in entries:
            if entry.split in (DEV, TEST) and self.was_trained_on(entry):
                detail = "the run of --after was trained on its speaker or recording"
                entry.mark_dropped("parent_speaker", detail)

    def format_notes(self, entries: Sequence[ManifestEntry], run_name: str) -> Iterator[str]:
        """Yield what the run's speakers changed in the split, and what could not be checked."""
        speaker_keys = {entry.speaker_key for entry in entries}
        if count := len(speaker_keys & self._trained_keys):
            speakers = format_count(count, "speaker")
            yield f"Not held out, as {run_name} was trained on them: {speakers}."
        test_keys = {entry.speaker_key for entry in entries if entry.split in (DEV, TEST)}
        for corpus, keys in sorted(self._run.trained_keys.items()):
            if corpus != self._corpus and (count := len(speaker_keys & keys)):
                yield (
                    f"{run_name} was trained on {count:,} of these speaker ids in the corpus "
                    f"{corpus!r}, and this import holds out {len(test_keys & keys):,} of those. If "
                    f"they are the same people, import again with --corpus {corpus!r}."
                )
        if None in speaker_keys or not self._run.has_all_speaker_ids:
            yield (
                f"Some rows of this import or of {run_name}'s training data have no recorded "
                "speaker, so the test split may still share speakers with that data."
            )
