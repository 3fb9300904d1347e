"""Implement `triveni score`: score hypothesis files against a reference file."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from triveni.errors import InputError
from triveni.jobs.evaluation.id_matching import match_ids
from triveni.model.scoring.bootstrap import compare_with_bootstrap
from triveni.model.scoring.normalization import normalize_for_scoring
from triveni.model.scoring.rules import STANDARD_RULE, Reference, get_scoring_rule
from triveni.pipeline.manifests import transcript_files
from triveni.pipeline.manifests.transcript_manifest import (
    HYPOTHESIS,
    HYPOTHESIS_COLUMN_NAMES,
    REFERENCE,
    TranscriptManifest,
    TranscriptRow,
    read_transcripts,
)
from triveni.pipeline.prep.split_keys import normalize_id
from triveni.pipeline.text.annotations import remove_tags
from triveni.pipeline.text.transcript import clean_reference


def score_files(
    reference_path: Path,
    hypothesis_paths: Sequence[Path],
    *,
    rule: str,
    language: str | None,
    markup: str | None,
    reference_column: str | None = None,
    hypothesis_column: str | None = None,
    id_column: str | None = None,
) -> list[dict[str, Any]]:
    """Return one record of error rates per hypothesis file.

    A reference with no hypothesis counts as all deletions. If `markup` is None, the standard rule
    removes tags such as `[noise]` from references and hypotheses.
    """
    score_clip = get_scoring_rule(rule)
    manifest = _read_source(reference_path, REFERENCE, reference_column, id_column)
    rows = manifest.rows
    has_raw_text = any(row.raw_transcripts for row in rows.values())
    removes_tags = markup is None and rule == STANDARD_RULE and not has_raw_text
    clean_text = remove_tags if removes_tags else str
    references = {}
    for clip_id, row in rows.items():
        alternatives = tuple(map(clean_text, row.alternatives))
        row = row._replace(text=clean_text(row.text), alternatives=alternatives)
        references[clip_id] = _build_reference(row, language or row.language, markup or "plain")
    if rule == "vistaar" and not all(reference.language for reference in references.values()):
        raise InputError("The Vistaar normalizer depends on the language. Give --language.")
    reference_texts = (text for r in references.values() for text in (r.text, *r.alternatives))
    if not any(map(normalize_for_scoring, reference_texts)):
        raise _build_empty_references_error(reference_path, manifest.text_column)
    system_scores, details = [], []
    for path in hypothesis_paths:
        hypotheses, matches = _read_hypotheses(path, rows, hypothesis_column, id_column)
        if not matches:
            raise InputError(
                f"{path} has none of the ids of {reference_path}: it starts with "
                f"{next(iter(hypotheses.rows))!r}, and the references with {next(iter(rows))!r}. "
                "Use the same ids in both."
            )
        texts = {key: clean_text(hypotheses.rows[match].text) for key, match in matches.items()}
        scores = {key: score_clip(ref, texts.get(key, "")) for key, ref in references.items()}
        if not any(score.clips for score in scores.values()):
            raise _build_empty_references_error(reference_path, manifest.text_column)
        if not hypothesis_column and not any(scores[key].word_edits for key in matches):
            _reject_copied_references(path, hypotheses)
        missing = [key for key, score in scores.items() if score.clips and key not in matches]
        extra_count = len(hypotheses.rows) - len(matches)
        system_scores.append(list(scores.values()))
        details.append({"missing": len(missing), "extra": extra_count, "missing_ids": missing[:10]})
    speakers = [normalize_id(row.speaker) or (clip_id,) for clip_id, row in rows.items()]
    summaries = compare_with_bootstrap(system_scores, speakers)
    return [
        {"system": str(path), "rule": rule, **summary, **detail}
        | {"skipped": len(rows) - summary["clips"]}
        for path, summary, detail in zip(hypothesis_paths, summaries, details, strict=True)
    ]


def _read_source(
    path: Path, role: str, text_column: str | None, id_column: str | None
) -> TranscriptManifest:
    if path.is_dir():
        return transcript_files.read_transcript_directory(path)
    if path.suffix in transcript_files.SUBTITLE_SUFFIXES:
        return transcript_files.read_transcript_file(path)
    return read_transcripts(path, role, text_column, id_column)


def _read_hypotheses(
    path: Path, references: dict[str, TranscriptRow], text_column: str | None, id_column: str | None
) -> tuple[TranscriptManifest, dict[str, str]]:
    """Return the hypotheses, and a map from reference ids to the matching hypothesis ids."""
    # `transcribe --output-dir` writes each recording's plain text to a file of the same stem.
    if transcript_files.is_single_transcript_candidate(path):
        transcript = transcript_files.read_transcript_file(path)
        matches = _match_rows(references, transcript.rows)
        # If the first word is a reference id, the file is a one-line manifest instead.
        first_word = "".join(transcript.rows[path.stem].text.split()[:1])
        first_word_rows = {first_word: TranscriptRow("")}
        if matches and not (first_word and _match_rows(references, first_word_rows)):
            return transcript, matches
    hypotheses = _read_source(path, HYPOTHESIS, text_column, id_column)
    return hypotheses, _match_rows(references, hypotheses.rows)


def _match_rows(
    references: dict[str, TranscriptRow], hypotheses: dict[str, TranscriptRow]
) -> dict[str, str]:
    """Match on the id columns, or else on the audio file columns."""
    for reference_ids in _list_id_maps(references):
        for hypothesis_ids in _list_id_maps(hypotheses):
            if matches := match_ids(reference_ids, hypothesis_ids):
                return {reference_ids[a]: hypothesis_ids[b] for a, b in matches.items()}
    return {}


def _list_id_maps(rows: dict[str, TranscriptRow]) -> Iterator[dict[str, str]]:
    yield {key: key for key in rows}
    if len(ids_by_file := {row.file: key for key, row in rows.items() if row.file}) == len(rows):
        yield ids_by_file


def _reject_copied_references(path: Path, hypotheses: TranscriptManifest) -> None:
    """Raise if the file has a second text column: a perfect score then means the wrong column."""
    examples = hypotheses.unused_column_examples.items()
    text_columns = [name for name, v in examples if isinstance(v, str) and " " in v.strip()]
    if text_columns and hypotheses.text_column.lower() not in HYPOTHESIS_COLUMN_NAMES:
        raise InputError(
            f"The column {hypotheses.text_column!r} of {path} equals the references, and "
            f"{text_columns[0]!r} also contains text. Name the hypotheses with --hypothesis-column."
        )


def _build_empty_references_error(path: Path, column: str) -> InputError:
    source = f"the column {column!r} of {path}" if column else path
    return InputError(
        f"No reference in {source} has a word, so there is nothing to score. Check the file's "
        "encoding, or name another column with --reference-column."
    )


def _build_reference(row: TranscriptRow, language: str, markup: str) -> Reference:
    published = row.raw_transcripts or (row.text, *row.alternatives)
    if markup == "plain":  # The scorer's normalization is sufficient.
        return Reference(language, row.text, row.alternatives, published)
    transcripts = [clean_reference(raw, language, markup) for raw in published]
    text, *alternatives = dict.fromkeys(form for t in transcripts for form in (t.text, t.native))
    return Reference(language, text, tuple(alternatives), published)
