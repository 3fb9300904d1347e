"""List the rows of the manifests that `triveni import` reads. Here, transcripts are optional."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from triveni.errors import InputError
from triveni.jobs.importing import validation
from triveni.jobs.importing.audio_paths import locate_audio
from triveni.jobs.importing.discovery import (
    Manifest,
    ManifestReader,
    NoManifestError,
    format_skip_reasons,
)
from triveni.jobs.labelling.file_source import (
    FileRow,
    FileSpan,
    build_file_row,
    describe_local_file,
    escape_surrogates,
    is_readable,
    require_speaker_match,
)
from triveni.jobs.labelling.options import SourceOptions
from triveni.jobs.labelling.rows import LabelSource, UnlabelledRow
from triveni.pipeline.manifests.entries import ManifestEntry
from triveni.pipeline.manifests.tabular import MissingColumnError, is_missing_value
from triveni.pipeline.prep.split_keys import normalize_id
from triveni.pipeline.text.annotations import (
    has_encoding_damage,
    has_unknown_word_marker,
    remove_tags,
)
from triveni.pipeline.text.markup import get_markup
from triveni.pipeline.text.scripts import LanguageTable, resolve_language_code

logger = logging.getLogger(__name__)


def read_manifests(path: Path, options: SourceOptions) -> list[Manifest]:
    """Read the manifest `path`, or those below a directory, if any, and locate their audio."""
    reader = ManifestReader(options.columns, options.ignored_columns, requires_text=False)
    try:
        manifests = reader.read_source(path)
    except (MissingColumnError, NoManifestError):
        if options.columns or not path.is_dir():
            raise
        manifests = []
    locate_audio(manifests, options.audio_directory, options.first_channel)
    if path.is_dir():
        manifests = _select_manifests(manifests, reader.skip_reasons)
    for manifest in manifests:
        roles = (f"{name!r} ({role or 'not used'})" for name, role in manifest.column_roles.items())
        logger.info(f"Read {manifest.path}: {', '.join(roles)}".removesuffix(": "))
    for line in format_skip_reasons(reader.skip_reasons):
        logger.info(line)
    return manifests


def _select_manifests(
    manifests: Sequence[Manifest], skip_reasons: dict[str, str]
) -> list[Manifest]:
    """Skip the tables that only resemble a manifest, such as Common Voice's clip durations."""
    has_transcripts = any("text" in manifest.column_roles.values() for manifest in manifests)
    selected = []
    for manifest in manifests:
        if not manifest.column_roles or "text" in manifest.column_roles.values():
            selected.append(manifest)
        elif has_transcripts:
            skip_reasons[str(manifest.path)] = "it has no transcripts. Name the file to label it"
        elif not any(entry.resolved_audio_path for entry in manifest.entries):
            skip_reasons[str(manifest.path)] = "it names no existing audio file"
        else:
            selected.append(manifest)
    return selected


def list_manifest_source(
    manifests: Sequence[Manifest], options: SourceOptions, languages: LanguageTable
) -> LabelSource:
    """Group the rows of `manifests` by audio file. The model supports `languages`."""
    options.reject_options("a manifest", "channel sample_rate")
    get_markup(options.markup or "plain")
    ignores_text = "text" in options.ignored_columns  # Kaldi and Lhotse have no column names.
    entries = [entry for manifest in manifests for entry in manifest.entries]
    for entry in _filter_kept(entries):
        _resolve_language(entry, options.language, languages)
        entry.text = "" if ignores_text else _clean_transcript(entry.text, options.markup)
        if not is_readable(entry.resolved_audio_path):
            entry.mark_dropped("unreadable", "its audio file cannot be opened")
    validation.fill_missing_offsets(_filter_kept(entries))
    validation.drop_duplicates(_filter_kept(entries))

    rows_by_file, speaker_rule = defaultdict(list), options.build_speaker_rule("path")
    for entry in _filter_kept(entries):
        row = build_file_row(
            entry.normalized_audio_path,
            speaker_rule,
            id=entry.row_id,
            speaker=entry.speaker,
            text=entry.text or None,
            language=entry.language or None,
            split=entry.split or None,
            start_s=entry.start_s or 0,
        )
        rows_by_file[entry.resolved_audio_path, entry.channel].append(FileRow(row, entry.end_s))
    spans = [
        FileSpan(describe_local_file(path, Path(path).name), channel, rows)
        for (path, channel), rows in rows_by_file.items()
    ]
    require_speaker_match(speaker_rule, spans)
    return LabelSource(
        spans=spans,
        languages={row.language for span in spans for row, _ in span.rows},
        stream_settings={"markup": options.markup} if options.markup else {},
        unlabelled_rows=[_describe_dropped_entry(entry) for entry in entries if entry.drop_reason],
    )


def _filter_kept(entries: Sequence[ManifestEntry]) -> list[ManifestEntry]:
    return [entry for entry in entries if not entry.drop_reason]


def _resolve_language(entry: ManifestEntry, default: str | None, languages: LanguageTable) -> None:
    if not normalize_id(entry.language) or is_missing_value(entry.language):
        entry.language = default or ""
        return
    try:
        entry.language = resolve_language_code(entry.language, languages)
    except InputError:
        entry.mark_dropped("unsupported_language", f"the model has no language {entry.language!r}")


def _clean_transcript(text: str, markup: str | None) -> str:
    """Return the transcript to audit, or "" if it is missing, incomplete or corrupt."""
    if is_missing_value(text) or has_encoding_damage(text, is_latin_script=True):
        return ""
    if markup != "plain" and has_unknown_word_marker(text):
        return ""
    return text if markup else remove_tags(text)


def _describe_dropped_entry(entry: ManifestEntry) -> UnlabelledRow:
    detail = f"{entry.location}: {entry.drop_detail or entry.drop_reason}"
    return UnlabelledRow(*map(escape_surrogates, (entry.row_id, entry.drop_reason, detail)))
