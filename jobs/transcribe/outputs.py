"""Write transcripts to `--output-dir` atomically, and detect colliding file names."""

import os
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from triveni.errors import InputError
from triveni.jobs.transcribe.formats import SUFFIX_BY_FORMAT, render_transcript
from triveni.jobs.transcribe.inputs import STDIN, AudioInput
from triveni.model.inference.transcript import Transcript
from triveni.storage.filesystems import translate_storage_errors
from triveni.storage.store import Store


class OutputDirectory:
    """Maps each input to its output files, and writes them.

    `talk.mp3` maps to `talk.srt`, or to `talk.mp3.srt` if `talk.wav` is also an input. A selected
    channel maps to `talk.ch0.srt`. `transcript_paths` has the second input file of each recording
    that is aligned.
    """

    def __init__(
        self,
        directory: Path,
        inputs: Sequence[AudioInput],
        formats: Sequence[str],
        *,
        overwrite: bool,
        suffix_by_format: Mapping[str, str] = SUFFIX_BY_FORMAT,
        transcript_paths: Mapping[AudioInput, Path] | None = None,
    ) -> None:
        self._overwrite, self._transcript_paths = overwrite, transcript_paths or {}
        relative_paths = {source.name: source.relative_path for source in inputs}.values()
        stem_counts = Counter(_get_path_key(directory / p.with_suffix("")) for p in relative_paths)
        input_names = (name for source in inputs for name in self._get_input_names(source))
        owners = {_get_path_key(Path(name)): f"the input {name}" for name in input_names}
        self._files: dict[AudioInput, dict[str, Path]] = {}
        for source in inputs:
            stem = directory / source.relative_path.with_suffix("")
            if stem_counts[_get_path_key(stem)] != 1:
                stem = directory / source.relative_path
            infix = "" if source.channel is None else f".ch{source.channel}"
            self._files[source] = {
                name: Path(f"{stem}{infix}{suffix_by_format[name]}") for name in formats
            }
            for file in self._files[source].values():
                if owner := owners.get(_get_path_key(file)):
                    raise InputError(
                        f"The transcript of {source.name} would replace {owner}, at {file}. "
                        "Pass their common parent directory, or use another --output-dir."
                    )
                owners[_get_path_key(file)] = f"that of {source.name}"
        with translate_storage_errors("write", str(directory)):
            directory.mkdir(parents=True, exist_ok=True)

    def is_finished(self, audio_input: AudioInput) -> bool:
        """Return whether every output file exists. Raise `InputError` if one may be stale."""
        pending = self._find_pending_files(audio_input)
        for output_format, file in self._files[audio_input].items():
            reasons = (_explain_mismatch(name, file) for name in self._get_input_names(audio_input))
            if output_format not in pending and (reason := next(filter(None, reasons), None)):
                raise InputError(
                    f"Skipped {audio_input.name}: {file} exists, {reason}. Add --overwrite to redo."
                )
        return not pending

    def write_transcript(self, audio_input: AudioInput, transcript: Transcript) -> None:
        """Write the pending formats of `transcript`."""
        name, fields = audio_input.name, audio_input.json_fields
        self.write_files(
            audio_input, lambda each: render_transcript(each, name, transcript, fields)
        )

    def write_files(self, audio_input: AudioInput, render_format: Callable[[str], str]) -> None:
        """Write every pending format to a temporary file before renaming any of them."""
        with ExitStack() as stack:
            for output_format, path in self._find_pending_files(audio_input).items():
                file = stack.enter_context(Store(str(path.absolute())).open_atomic_writer())
                file.write(render_format(output_format).encode(errors="surrogateescape"))
                file.flush()
                os.fsync(file.fileno())  # Some file systems report a full disk only here.

    def _get_input_names(self, source: AudioInput) -> list[str]:
        transcript_path = self._transcript_paths.get(source)
        return [source.name, str(transcript_path)] if transcript_path else [source.name]

    def _find_pending_files(self, source: AudioInput) -> dict[str, Path]:
        files = self._files[source].items()
        return {name: file for name, file in files if self._overwrite or not os.path.lexists(file)}


def _explain_mismatch(input_name: str, output: Path) -> str | None:
    """Return why `output` may not have been computed from the file `input_name`, or None."""
    if not output.is_file():
        return "and is not a file"
    if input_name == STDIN or not os.path.isfile(input_name):  # noqa: PTH113  (It never raises.)
        return "and the input is not a regular file"
    # A modification time in the future comes from a recorder's wrong clock.
    is_stale = output.stat().st_mtime < Path(input_name).stat().st_mtime <= time.time()
    return "and is older than the input" if is_stale else None


def _get_path_key(path: Path) -> str:
    """Resolve and case-fold `path`, since many file systems are case-insensitive."""
    return os.path.realpath(path).casefold()
