"""Find the manifests of a file or directory. Each one is read, or is reported as skipped."""

import contextlib
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from triveni.errors import InputError
from triveni.jobs.importing.output import is_output_directory
from triveni.jobs.transcribe.inputs import MEDIA_SUFFIXES
from triveni.pipeline.manifests import kaldi, lhotse, tabular
from triveni.pipeline.manifests.entries import ManifestEntry, infer_split
from triveni.pipeline.manifests.table_manifest import build_schema, read_table_entries
from triveni.pipeline.manifests.tabular import MissingColumnError, get_format_suffix, open_tables
from triveni.pipeline.text.scripts import resolve_language_code

MAX_SKIPPED_SHOWN = 20
_MANIFEST_FORMATS = (".csv", ".tsv", ".txt", *tabular.JSON_FORMATS, *tabular.WORKBOOK_FORMATS)
_CONVENTIONAL_NAME_PATTERN = re.compile(
    r"metadata\.|line_index|utt_spk_text|(train|dev|test|valid|val)\.(?!txt)", re.IGNORECASE
)
_COMMON_VOICE_EXCLUSIONS = {
    "invalidated.tsv": "Common Voice's reviewers rejected these clips",
    "other.tsv": "Common Voice has not validated these clips",
}


class NoManifestError(InputError):
    """The source has no manifest."""


@dataclass(frozen=True)
class Manifest:
    """The entries of one file, worksheet or Kaldi data directory."""

    path: Path
    entries: list[ManifestEntry]
    column_roles: dict[str, str | None] = field(default_factory=dict)
    """The columns of a table, each with its role."""
    worksheet_name: str = ""


@dataclass
class ManifestReader:
    """Accumulates the manifests of a source, and the reasons for skipping other files."""

    columns_by_role: Mapping[str, str] = field(default_factory=dict)
    """The `--ROLE-column` options, by role."""
    ignored_columns: Sequence[str] = ()
    requires_text: bool = True
    """False also accepts manifests without transcripts, for `triveni label`."""
    manifests: list[Manifest] = field(default_factory=list)
    skip_reasons: dict[str, str] = field(default_factory=dict)
    """The reason for each file or directory that may contain a manifest, but was skipped."""

    def read_source(self, source: Path) -> list[Manifest]:
        """Read the manifest `source`, or all manifests below the directory `source`.

        In a directory, names such as `test.csv` and `hindi/` set default splits and languages.
        """
        if source.is_dir():
            self._read_directory(source)
        else:
            self._read_file(source, is_required=True)
        if not self.manifests:
            message = (
                f"{source} contains no manifest of transcripts. Add a metadata.csv with the "
                "columns file_name and text, or name the manifest itself."
            )
            raise NoManifestError("\n".join([message, *format_skip_reasons(self.skip_reasons)]))
        for manifest in self.manifests:
            parts = manifest.path.relative_to(source).parts if source.is_dir() else ()
            splits = map(infer_split, [manifest.worksheet_name, *parts[::-1]])
            languages = map(_find_language, [manifest.worksheet_name, *parts[:-1]])
            split, language = next(filter(None, splits), ""), next(filter(None, languages), "")
            for entry in manifest.entries:
                entry.split, entry.language = entry.split or split, entry.language or language
        return self.manifests

    def _read_directory(self, source: Path) -> None:
        paths = list(self._find_candidates(source))
        table_paths = [path for path in paths if get_format_suffix(path) != ".txt"] or paths
        for path in paths:
            if reason := _get_exclusion_reason(path):
                self.skip_reasons[str(path)] = reason
                continue
            is_required = bool(_CONVENTIONAL_NAME_PATTERN.match(path.name)) or table_paths == [path]
            self._read_file(path, is_required=is_required)

    def _find_candidates(self, source: Path) -> Iterator[Path]:
        def skip_unreadable(error: OSError) -> None:
            self.skip_reasons[error.filename] = f"it cannot be read: {error.strerror}"

        visited = set()
        for name, children, files in os.walk(source, onerror=skip_unreadable, followlinks=True):
            directory = Path(name)
            if directory.resolve() in visited or is_output_directory(directory):
                children.clear()
                continue
            visited.add(directory.resolve())
            children[:] = sorted(c for c in children if not c.startswith((".", "__MACOSX")))
            if kaldi.WAV_SCP in files:  # `split4/` and `split4utt/` duplicate its rows.
                children[:] = [c for c in children if not re.fullmatch(r"split\d+(utt)?", c)]
            parts = [file.rpartition(".") for file in files]
            audio_stems = {stem for stem, _, suffix in parts if suffix.lower() in MEDIA_SUFFIXES}
            for stem, dot, suffix in sorted(parts):
                file = stem + dot + suffix
                if suffix.lower() in MEDIA_SUFFIXES or file.startswith((".", "~$")):
                    continue
                if suffix == "txt" and stem in audio_stems:
                    reason = "it is one clip's transcript, not a manifest"
                    self.skip_reasons[str(directory / file)] = reason
                elif file == kaldi.WAV_SCP or get_format_suffix(Path(file)) in _MANIFEST_FORMATS:
                    yield directory / file

    def _read_file(self, path: Path, *, is_required: bool) -> None:
        """Read `path`. Unless `is_required`, skip it if it does not start like a manifest."""
        if path.name == kaldi.WAV_SCP:
            utterances = kaldi.read_kaldi_directory(path.parent, requires_text=self.requires_text)
            self._add_manifest(path, utterances)
            return
        schema = build_schema(
            self.columns_by_role,
            self.ignored_columns,
            allows_headerless=is_required,
            requires_text=self.requires_text,
        )
        must_parse = is_required or (infer_split(path.name) and get_format_suffix(path) != ".txt")
        try:
            kind = lhotse.detect_manifest_kind(path)
            tables = [] if kind else open_tables(path, schema)
            if kind == lhotse.RECORDINGS:
                with contextlib.suppress(*[] if self.requires_text else [InputError]):
                    path = lhotse.find_sibling_manifest(path, kind, lhotse.SUPERVISIONS)
        except InputError as error:
            if must_parse:
                raise
            self.skip_reasons[str(path)] = str(error)
            return
        if kind and all(manifest.path != path for manifest in self.manifests):
            self._add_manifest(
                path, lhotse.read_lhotse_manifest(path, requires_text=self.requires_text)
            )
        manifest_count, errors = len(self.manifests), []
        for table in tables:
            worksheet = table.worksheet if len(tables) > 1 else None
            if worksheet and worksheet.is_hidden:
                self.skip_reasons[str(table.path)] = "the worksheet is hidden"
                continue
            try:
                entries = list(read_table_entries(table))
            except InputError as error:
                has_header = {"audio", "text"} <= table.columns_by_role.keys()
                if has_header or (must_parse and not isinstance(error, MissingColumnError)):
                    raise
                self.skip_reasons[str(table.path)] = str(error)
                errors.append(error)
            else:
                name = worksheet.name if worksheet else ""
                self.manifests.append(Manifest(table.path, entries, table.column_roles, name))
        if is_required and errors and len(self.manifests) == manifest_count:
            raise errors[0]

    def _add_manifest(self, path: Path, entries: Iterator[ManifestEntry]) -> None:
        self.manifests.append(manifest := Manifest(path, list(entries)))
        for entry in manifest.entries if "language" in self.ignored_columns else ():
            entry.language = ""


def format_skip_reasons(skip_reasons: Mapping[str, str]) -> Iterator[str]:
    """Yield one line per skipped path, up to MAX_SKIPPED_SHOWN, and then the remaining count."""
    # Rare reasons come first, so that thousands of sidecar files cannot hide a manifest.
    suffix_counts = Counter(get_format_suffix(Path(path)) for path in skip_reasons)
    paths = sorted(skip_reasons, key=lambda path: suffix_counts[get_format_suffix(Path(path))])
    for path in paths[:MAX_SKIPPED_SHOWN]:
        reason = skip_reasons[path].removeprefix(f"Cannot use {path}: ").rstrip(".")
        yield f"Skipped {path}: {reason}."
    if len(paths) > MAX_SKIPPED_SHOWN:
        yield f"Skipped {len(paths) - MAX_SKIPPED_SHOWN:,} more, which --json lists."


def _get_exclusion_reason(path: Path) -> str:
    """Return why `path` is imported only if passed explicitly, or "" if it is not excluded."""
    if path.name in _COMMON_VOICE_EXCLUSIONS and path.with_name("validated.tsv").exists():
        return f"{_COMMON_VOICE_EXCLUSIONS[path.name]}. Name the file to import it"
    if lhotse.has_sibling_cuts(path):
        return "the Lhotse cuts in its directory are imported instead"
    return ""


def _find_language(name: str) -> str:
    with contextlib.suppress(InputError):
        return resolve_language_code(name)
    return ""
