"""Resolve the audio paths of a manifest, which may have been written on another machine."""

import os
import re
import unicodedata
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from triveni.jobs.importing.discovery import Manifest
from triveni.jobs.transcribe.inputs import MEDIA_SUFFIXES
from triveni.pipeline.manifests import channels
from triveni.pipeline.manifests.entries import ManifestEntry

PathParts = tuple[str, ...]


class AudioPathResolver:
    """Finds audio files under `root_directory`.

    An ambiguous path is never resolved, and directory names in a path must match.
    """

    def __init__(self, root_directory: Path) -> None:
        self.root_directory = root_directory.absolute()
        self._base_directories = [self.root_directory, self.root_directory / "clips"]
        # Kaldi and Lhotse paths are relative to the working directory of their scripts.
        self._fallback_directories = [*self.root_directory.parents[:2], Path.cwd()]

    def resolve_audio_path(self, entry: ManifestEntry) -> None:
        """Set `entry.resolved_audio_path`, or drop the entry unless exactly one file matches."""
        if not (path := entry.normalized_audio_path):
            entry.mark_dropped("no_audio", "its audio path is empty")
            return
        files = self._find_exact_match(path) or self._find_suffix_matches(path)
        files = files or self._find_number_matches(path)
        if len(files) == 1:
            entry.resolved_audio_path = os.path.realpath(files[0])
        elif files:
            entry.mark_dropped("ambiguous_audio", f"it matches both {files[0]} and {files[1]}")
        else:
            detail = f"it is not under {self.root_directory}. See --audio-folder"
            entry.mark_dropped("missing_audio", detail)

    def _find_exact_match(self, path: str) -> list[str]:
        bases = self._base_directories + self._fallback_directories * ("/" in path)
        files = (f"{base}/{path}" if path[0] != "/" else path for base in bases)
        return next(([file] for file in files if os.path.isfile(file)), [])  # noqa: PTH113

    def _find_suffix_matches(self, path: str) -> list[str]:
        """Match a relative `path` as a suffix of a file's path, and an absolute one conversely."""
        parts, (by_suffix, by_full_path) = _normalize_path(path), self._path_indices
        if not re.match("/|~|[A-Za-z]:/", path):
            return by_full_path.get(parts) or by_suffix.get(parts, [])
        return next(filter(None, map(by_full_path.get, _list_path_suffixes(parts))), [])

    def _find_number_matches(self, path: str) -> list[str]:
        """Ignore leading zeros, because spreadsheets save the id 0042 as 42 or 42.0."""
        match = re.fullmatch(r"([1-9][0-9]*|0)(\.0)?", path)
        return self._files_by_number.get(match[1], []) if match else []

    @cached_property
    def _files_by_number(self) -> dict[str, list[str]]:
        files_by_number: dict[str, list[str]] = {}
        for parts, files in self._path_indices[0].items():
            if len(parts) == 1 and parts[0].isdigit():
                files_by_number.setdefault(parts[0].lstrip("0") or "0", []).extend(files)
        return files_by_number

    @cached_property
    def _path_indices(self) -> tuple[dict[PathParts, list[str]], dict[PathParts, list[str]]]:
        """The audio files, indexed by every suffix of their relative path and by the full path."""
        by_suffix: dict[PathParts, list[str]] = {}
        by_full_path: dict[PathParts, list[str]] = {}
        for directory, subdirectories, names in os.walk(self.root_directory):
            subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
            prefix = directory.removeprefix(str(self.root_directory))
            for name in sorted(names):
                stem, _, extension = name.rpartition(".")
                if extension.lower() in MEDIA_SUFFIXES:
                    file = f"{directory}/{name}"
                    for parts in (_normalize_path(f"{prefix}/{n}") for n in (name, stem)):
                        by_full_path.setdefault(parts, []).append(file)
                        for path_suffix in _list_path_suffixes(parts):
                            by_suffix.setdefault(path_suffix, []).append(file)
        return by_suffix, by_full_path


def locate_audio(
    manifests: Sequence[Manifest], audio_directory: Path | None, first_channel: int | None
) -> None:
    """Resolve each entry's file and channel. `audio_directory` defaults to its manifest's."""
    resolvers: dict[Path, AudioPathResolver] = {}
    for manifest in manifests:
        root_directory = audio_directory or manifest.path.parent
        resolver = resolvers.setdefault(root_directory, AudioPathResolver(root_directory))
        for entry in (entry for entry in manifest.entries if not entry.drop_reason):
            resolver.resolve_audio_path(entry)
        is_nemo = manifest.column_roles.get(channels.NEMO_CHANNEL_COLUMN) == "channel"
        located = [entry for entry in manifest.entries if not entry.drop_reason]
        channels.resolve_channels(located, first_channel, is_nemo)


def _normalize_path(path: str) -> PathParts:
    """Split `path` into NFC, case-folded parts, as Windows and macOS compare file names."""
    parts = unicodedata.normalize("NFC", path).casefold().split("/")
    return tuple(part for part in parts if part not in ("", "."))


def _list_path_suffixes(parts: PathParts) -> list[PathParts]:
    return [parts[start:] for start in range(len(parts))[-20:]]
