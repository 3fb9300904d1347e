"""Hold out a test split for each language that has none."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial

from triveni.jobs.importing.parent_speakers import ParentSpeakers
from triveni.pipeline.manifests.entries import TEST, TRAIN, ManifestEntry
from triveni.pipeline.prep.dev_split import MAX_QUOTA_RATIO
from triveni.seeding import derive_seed

TEST_FRACTION = 0.1
MAX_TEST_ROWS = 2000  # More rows barely narrow an error rate's confidence interval.
MAX_HOLDOUT_FRACTION = 0.5

GroupKeyFn = Callable[[ManifestEntry], str | None]
"""Returns the key of the group that a row is held out with. A key of None stays in training."""


def assign_test_split(entries: Sequence[ManifestEntry], parent: ParentSpeakers) -> None:
    """Set each entry's `split`, holding out by speaker, or else recording, or else segment.

    No row that `parent` was trained on is held out. A speaker whose id it has used elsewhere is
    held out only if there is no other.
    """
    for entry in entries:
        entry.split = entry.split or TRAIN
    # The keys are indices, so that the split does not depend on the files' absolute paths.
    paths = dict.fromkeys(entry.resolved_audio_path for entry in entries)
    recording_keys = {path: str(index) for index, path in enumerate(paths)}
    trained_speakers = {entry.speaker_key for entry in entries if parent.was_trained_on(entry)}
    trained_speakers.discard(None)

    def exclude_trained(get_key: GroupKeyFn, entry: ManifestEntry) -> str | None:
        is_trained = entry.speaker_key in trained_speakers or parent.was_trained_on(entry)
        return None if is_trained else get_key(entry)

    key_functions: list[GroupKeyFn] = [
        lambda entry: None if entry.speaker_key in parent.avoided_keys else entry.speaker_key,
        lambda entry: entry.speaker_key,
        lambda entry: recording_keys[entry.resolved_audio_path],
        lambda entry: f"{recording_keys[entry.resolved_audio_path]} {entry.start_s}",
    ]
    for get_key in (partial(exclude_trained, function) for function in key_functions):
        test_languages = {entry.language for entry in entries if entry.split == TEST}
        training = [entry for entry in entries if entry.split == TRAIN]
        if not (missing_languages := {entry.language for entry in training} - test_languages):
            return
        selected_keys = _select_groups(training, get_key, missing_languages)
        for entry in training:
            if get_key(entry) in selected_keys:
                entry.split = TEST


def _select_groups(
    entries: Sequence[ManifestEntry], get_key: GroupKeyFn, languages: set[str]
) -> set[str]:
    """Return the keys to hold out for `languages`. A group is held out in all of its languages."""
    totals, selected_counts = Counter(entry.language for entry in entries), Counter[str]()
    row_counts: dict[str, Counter[str]] = defaultdict(Counter)
    for entry in entries:
        if key := get_key(entry):
            row_counts[key][entry.language] += 1
    keys = [key for key, counts in row_counts.items() if counts.keys() <= languages]
    keys.sort(key=lambda key: derive_seed(TEST, key))
    quotas = {code: min(TEST_FRACTION * total, MAX_TEST_ROWS) for code, total in totals.items()}
    selected_keys = set()

    def select_group(key: str, get_limit: Callable[[str], float]) -> None:
        if all(selected_counts[code] + n <= get_limit(code) for code, n in row_counts[key].items()):
            selected_keys.add(key)
            selected_counts.update(row_counts[key])

    for key in keys:
        if any(selected_counts[code] < quotas[code] for code in row_counts[key]):
            select_group(key, lambda code: MAX_QUOTA_RATIO * quotas[code])
    for key in sorted(keys, key=lambda key: row_counts[key].total()):
        if not all(selected_counts[code] for code in row_counts[key]):
            select_group(key, lambda code: MAX_HOLDOUT_FRACTION * totals[code])
    return selected_keys
