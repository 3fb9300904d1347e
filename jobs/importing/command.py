"""Implement `triveni import`. All manifests are parsed and validated before any audio."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from triveni.errors import InputError
from triveni.jobs.importing import row_statistics, validation
from triveni.jobs.importing.audio_paths import locate_audio
from triveni.jobs.importing.corpus_name import choose_corpus_name, validate_corpus_name
from triveni.jobs.importing.discovery import ManifestReader, format_skip_reasons
from triveni.jobs.importing.holdout import assign_test_split
from triveni.jobs.importing.output import DROPPED_ROWS_FILE, RECIPE_FILE, stage_output
from triveni.jobs.importing.parent_speakers import ParentRun, ParentSpeakers, read_parent_run
from triveni.jobs.importing.recipe import generate_recipe_yaml
from triveni.jobs.importing.shards import write_shards
from triveni.jobs.importing.split_overlap import build_language_splits
from triveni.pipeline.manifests.entries import ManifestEntry
from triveni.pipeline.text.added_languages import merge_built_in_languages
from triveni.pipeline.text.markup import get_markup
from triveni.pipeline.text.scripts import NON_SPEECH, Language, resolve_language_code
from triveni.plural import format_count

_ADD_LANGUAGE_HINT = (
    "For any other give a code and a script, as in --language sat --script ol_chiki."
)


def import_dataset(
    source: Path,
    output_directory: Path,
    *,
    language: str | None,
    script: str | None = None,
    columns: Mapping[str, str],
    audio_directory: Path | None,
    ignored_columns: Sequence[str] = (),
    first_channel: int | None = None,
    markup: str | None = None,
    corpus: str | None = None,
    after: str | None = None,
) -> tuple[dict[str, Any], list[str]]:
    """Write the shards, `recipe.yaml` and `dropped.csv` of `source` to `output_directory`.

    Args:
        source: A manifest, or a directory that is searched for manifests.
        output_directory: A new or empty directory. It is left unchanged on failure.
        language: The language of the rows that specify none.
        script: The script of a `language` that is not built in.
        columns: Column names by role, which override the conventional names.
        audio_directory: The root of the audio paths. None is each manifest's directory.
        ignored_columns: Columns to treat as absent.
        first_channel: The number of the left channel, 0 or 1. None infers it.
        markup: The transcripts' bracket convention. None removes tags such as `[noise]`.
        corpus: The namespace of the speaker ids. None selects a default.
        after: The run that will be fine-tuned, whose training speakers are not held out.

    Returns:
        The summary that `--json` prints, and one line of text per drop reason.
    """
    if script and not language:
        raise InputError("--script adds a language, so give its code too, as in --language sat.")
    validate_corpus_name(corpus or "")
    parent = read_parent_run(after) if after else ParentRun()
    added_languages = dict(parent.added_languages)
    if language and script:
        added_languages[language] = Language(script=script)
    language_table = merge_built_in_languages(added_languages)
    language = (
        resolve_language_code(language, language_table, _ADD_LANGUAGE_HINT) if language else None
    )
    if audio_directory and not audio_directory.is_dir():
        raise InputError(f"--audio-folder is {audio_directory}, which is not a directory.")
    get_markup(markup or "plain")
    reader = ManifestReader(columns, ignored_columns)
    with stage_output(output_directory) as staging_directory:
        manifests = reader.read_source(source)
        if not (entries := [entry for manifest in manifests for entry in manifest.entries]):
            raise InputError(f"{source} contains no clips.")
        validation.resolve_languages(entries, language, language_table)
        locate_audio(manifests, audio_directory, first_channel)
        validation.fill_missing_offsets(_filter_kept(entries))
        kept = _filter_kept(entries)
        tagged = [e for e in kept if validation.validate_transcript(e, language_table, markup)]
        validation.drop_duplicates(_filter_kept(entries))
        speaker_keys = {key for entry in _filter_kept(entries) if (key := entry.speaker_key)}
        if corpus is None:
            corpus = choose_corpus_name(source, speaker_keys, parent)
        parent_speakers = ParentSpeakers(parent, corpus)
        parent_speakers.drop_trained_held_out_rows(_filter_kept(entries))
        assign_test_split(_filter_kept(entries), parent_speakers)
        write_shards(_filter_kept(entries), staging_directory)
        splits = build_language_splits(kept := _filter_kept(entries))
        if not any(split.training_entries for split in splits.values()):
            message = (
                f"{source} has no row to train on. Of its {len(entries):,}, {len(kept):,} are "
                f"dev or test rows, and {len(entries) - len(kept):,} cannot be used."
            )
            lines = [message, *row_statistics.format_drop_reasons(entries)]
            raise InputError("\n".join([*lines, *format_skip_reasons(reader.skip_reasons)]))
        row_statistics.write_dropped_rows(entries, staging_directory / DROPPED_ROWS_FILE)
        recipe_yaml = generate_recipe_yaml(splits, added_languages, markup, corpus)
        (staging_directory / RECIPE_FILE).write_text(recipe_yaml, "utf-8")
    splits_by_name = {language_table[c].name or c: s for c, s in splits.items() if c != NON_SPEECH}
    notes = [note for name, split in splits_by_name.items() for note in split.format_warnings(name)]
    if after:
        notes += parent_speakers.format_notes(kept, after)
    if tagged_count := len(_filter_kept(tagged)):
        notes.append(
            f"Tags such as [noise] were removed from {format_count(tagged_count, 'transcript')}. "
            "To keep brackets, name their convention with --markup."
        )
    summary = {
        "recipe": str(output_directory / RECIPE_FILE),
        "corpus": corpus,
        "lists": {str(manifest.path): manifest.column_roles for manifest in manifests},
        "skipped": reader.skip_reasons,
        "rows": len(entries),
        "imported": len(kept),
        "dropped": row_statistics.count_drop_reasons(entries),
        "splits": row_statistics.summarize_splits(kept),
        "notes": notes,
    }
    return summary, list(row_statistics.format_drop_reasons(entries))


def _filter_kept(entries: Sequence[ManifestEntry]) -> list[ManifestEntry]:
    return [entry for entry in entries if not entry.drop_reason]
