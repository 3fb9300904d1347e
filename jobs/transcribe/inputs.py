"""Expand the arguments of `triveni transcribe` to audio inputs, one per file or channel."""

import io
import logging
import os
import re
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from triveni.errors import InputError
from triveni.pipeline.audio import AudioSource, count_channels
from triveni.pipeline.audio.formats import spool_pipe
from triveni.pipeline.manifests.tabular.lines import read_lines

logger = logging.getLogger(__name__)

STDIN = "-"
MEDIA_SUFFIXES = frozenset(
    "3gp aac aif aiff amr au avi caf flac m4a m4b mka mkv mov mp3 mp4 "  # noqa: SIM905
    "oga ogg opus sph w64 wav webm wma wmv wv".split()
)
"""Files in a directory with these suffixes are always decoded, so a corrupt one is reported."""

ChannelSelector = int | Literal["each"] | None


class AudioInput(NamedTuple):
    """One recording to transcribe. `name` is its path, or `STDIN`."""

    name: str
    relative_path: Path
    """The path relative to the directory argument, which the output files mirror."""
    channel: int | None = None
    """A zero-based index. None downmixes all channels."""
    is_split_by_channel: bool = False
    """Whether `--channel each` made one input of every channel of the file."""
    spooled_path: Path | None = None
    """A copy of a pipe, which can be read only once."""

    @property
    def id(self) -> str:
        """The identifier in the output: the name, with `#channel` for `--channel each`."""
        return f"{self.name}#{self.channel}" if self.is_split_by_channel else self.name

    @property
    def json_fields(self) -> dict[str, object]:
        """The keys that identify the channel in JSON output."""
        fields: dict[str, object] = {} if self.channel is None else {"channel": self.channel}
        return fields | {"id": self.id} if self.is_split_by_channel else fields

    @property
    def audio_source(self) -> AudioSource:
        content: Any = sys.stdin.buffer if self.name == STDIN else self.name
        return AudioSource(self.spooled_path or content, self.name, self.channel)


def parse_channel(value: str | None) -> ChannelSelector:
    """Parse `--channel` to an index, `each`, or None for a downmix."""
    if value is None:
        return None
    if value == "each":
        return "each"
    if not re.fullmatch("[0-9]{1,4}", value):
        raise InputError(f"--channel takes a number from 0 (left) or each, not {value!r}.")
    return int(value)


def select_channels(
    inputs: Iterable[AudioInput], channel: ChannelSelector, exit_stack: ExitStack
) -> Iterator[AudioInput]:
    """Apply `--channel` to `inputs`. `exit_stack` deletes the temporary copies of pipes."""
    for source in inputs:
        if channel != "each":
            yield source._replace(channel=channel)
            continue
        if source.name == STDIN or _is_fifo(source.name):
            content: Any = source.audio_source.content
            pipe = content if source.name == STDIN else exit_stack.enter_context(io.FileIO(content))
            copy = exit_stack.enter_context(spool_pipe(pipe, is_named=True))
            source = source._replace(spooled_path=Path(copy.name))
        # An unreadable file has no channels, and decoding it reports the cause.
        for index in range(max(count_channels(source.audio_source.content), 1)):
            yield source._replace(channel=index, is_split_by_channel=True)


def _is_fifo(name: str) -> bool:
    with suppress(OSError, ValueError):
        return Path(name).is_fifo()
    return False


def find_inputs(input_paths: Sequence[str]) -> tuple[list[AudioInput], list[str]]:
    """Return the inputs in order, and a message for each unusable directory or Parquet source."""
    if input_paths.count(STDIN) > 1:
        raise InputError("Standard input can be read only once. Pass - once.")
    inputs: list[AudioInput] = []
    errors: list[str] = []
    for argument in input_paths:
        path = Path(argument)
        if argument == STDIN:
            inputs.append(AudioInput(STDIN, Path("stdin")))
        elif argument.startswith("hf://datasets/") or is_parquet_file(path):
            errors.append(_format_dataset_error(argument))
        elif not argument or not os.path.isdir(path):  # noqa: PTH112  (This one never raises.)
            inputs.append(AudioInput(argument, Path(path.name or "_")))
        else:
            files = list(_walk_directory(path, errors))
            media_files = list(filter(_is_media_file, files))
            if not media_files and any(map(is_parquet_file, files)):
                errors.append(_format_dataset_error(argument))
            elif not media_files:
                errors.append(f"{argument} contains no recordings.")
            elif skipped_count := len(files) - len(media_files):
                logger.info(f"Files in {argument} that are not audio: {skipped_count}.")
            inputs += (AudioInput(str(file), file.relative_to(path)) for file in media_files)
    return inputs, errors


def is_parquet_file(path: Path) -> bool:
    """Return whether `path` is a regular file with Parquet's suffix or magic number."""
    with suppress(OSError, ValueError):
        if path.suffix[1:].lower() not in MEDIA_SUFFIXES and path.is_file():
            with path.open("rb") as file:
                return path.suffix == ".parquet" or file.read(4) == b"PAR1"
    return False


def _format_dataset_error(argument: str) -> str:
    return (
        f"{argument} is a Parquet dataset, not a recording. To transcribe its rows, run "
        f"`triveni label {shlex.quote(argument)} --model MODEL --out DIR`."
    )


def _walk_directory(
    directory: Path, errors: list[str], ancestors: tuple[Path, ...] = ()
) -> Iterator[Path]:
    """Yield the non-hidden files in sorted order, following symlinks except those in a cycle."""
    if (resolved := directory.resolve()) in ancestors:
        return
    visited = (*ancestors, resolved)
    try:
        for path in sorted(directory.iterdir()):
            if not path.name.startswith("."):
                yield from _walk_directory(path, errors, visited) if path.is_dir() else [path]
    except OSError as error:
        errors.append(f"Cannot read {directory}: {error.strerror}.")


def _is_media_file(path: Path) -> bool:
    has_media_suffix = path.suffix[1:].lower() in MEDIA_SUFFIXES
    return has_media_suffix or (path.is_file() and count_channels(path) > 0)


def read_hotwords(path: Path) -> list[str]:
    """Return the phrases of a `--hotwords` file, which has one per line."""
    if not (phrases := [line.strip() for _, line in read_lines(path) if line.strip()]):
        raise InputError(f"--hotwords {path} is empty. List one name or phrase per line.")
    return phrases
