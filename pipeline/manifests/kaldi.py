"""Parse a Kaldi data directory. The pipe commands in `wav.scp` are parsed, never executed."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from triveni.errors import InputError
from triveni.pipeline.manifests.channels import CHANNEL_INDEX_BY_NAME
from triveni.pipeline.manifests.entries import ManifestEntry
from triveni.pipeline.manifests.tabular import build_line_error, read_kaldi_table

WAV_SCP = "wav.scp"

_FILE_REGEX = r"""(?P<file>"[^"$`]+"|'[^']+'|(?!-)[^\s"'$`|;&<>*]+)"""
_FFMPEG_FLAG_REGEX = r"-(?:v|loglevel) \w+|-(?:y|vn|nostdin|hide_banner)"
_CONVERSION_PATTERNS = [
    re.compile(rf"(?:\S*/)?{command}".replace(" ", r"\s+"))
    for command in (
        rf"cat {_FILE_REGEX}",
        rf"flac(?: -[cds]+| --(?:decode|stdout|silent))+ {_FILE_REGEX}",
        rf"sph2pipe(?: -f \w+| -p| -c (?P<channel>[12]))* {_FILE_REGEX}",
        rf"sox(?: -t (?:wav|flac|mp3|ogg|sph))? {_FILE_REGEX}(?: -[trbce](?: )?\w[\w-]*)* -"
        r"(?: remix (?P<channel>[1-9]))?(?: rate(?: -\w)? \w+)?",
        rf"ffmpeg(?: (?:{_FFMPEG_FLAG_REGEX}))* -i {_FILE_REGEX}"
        rf"(?: (?:{_FFMPEG_FLAG_REGEX})| -(?:ar|ac|ab|f|acodec|c:a) \w+)* (?:-|pipe:1?)",
    )
]
"""Commands that only transcode a file or select one channel, both of which the importer can do."""

LinesById = dict[str, tuple[int, str]]
"""Maps an id to its line number and the remainder of that line."""


def read_kaldi_directory(
    data_directory: Path, *, requires_text: bool = True
) -> Iterator[ManifestEntry]:
    """Yield one entry per utterance id in `text`, and in `segments` or else `wav.scp`."""
    if requires_text and not (data_directory / "text").is_file():
        raise InputError(f"{data_directory} has {WAV_SCP} but no file of transcripts named `text`.")
    file_names = (WAV_SCP, "text", "segments", "utt2spk", "utt2lang")
    tables = (_index_lines(data_directory / name) for name in file_names)
    recordings, texts, segments, speakers, languages = tables
    sources = {
        key: parse_pipe_command(line[:-1], data_directory / WAV_SCP, line_number)
        if line[-1:] == "|"
        else (line, None)
        for key, (line_number, line) in recordings.items()
    }
    # `reco2file_and_channel` selects a channel only where recordings share a file.
    file_counts = Counter(file for file, _ in sources.values())
    channel_labels = {
        key: "".join(line.split()[-1:]).lower()
        for key, (_, line) in _index_lines(data_directory / "reco2file_and_channel").items()
        if key in sources and file_counts[sources[key][0]] > 1
    }
    # By Kaldi's convention, the speaker id equals the utterance id if the speaker is unknown.
    has_speakers = any(key != speaker for key, (_, speaker) in speakers.items())
    clips_file, clips = ("segments", segments) if segments else (WAV_SCP, recordings)
    for key in texts | clips:
        line_number, text = texts.get(key) or (clips[key][0], "")
        manifest_path = data_directory / ("text" if key in texts else clips_file)
        entry = ManifestEntry(manifest_path, line_number, text=text, id=key)
        entry.speaker = speakers[key][1] if has_speakers and key in speakers else ""
        entry.language = languages[key][1] if key in languages else ""
        if key not in clips:
            yield entry.mark_dropped("no_audio", f"{clips_file} has no line for {key}")
            continue
        recording_id = _parse_segment(entry, segments[key][1]) if segments else key
        if recording_id not in sources:
            entry.mark_dropped("no_audio", f"{WAV_SCP} has no line for {recording_id}")
        entry.raw_audio_path, channel = sources.get(recording_id, ("", None))
        # A command that selects a channel outputs mono audio, whose only channel is 0.
        entry.channel = entry.channel if channel is None else channel
        if entry.channel is None:
            entry.channel_label = channel_labels.get(recording_id, "")
        yield entry


def parse_pipe_command(
    command: str, manifest_path: Path, line_number: int
) -> tuple[str, int | None]:
    """Return the input file of a conversion command and the zero-based channel it selects, if any.

    Raises:
        InputError: `command` is not a plain cat, flac, sph2pipe, sox or ffmpeg conversion.
    """
    for pattern in _CONVERSION_PATTERNS:
        if match := pattern.fullmatch(command.strip()):
            channel = match.groupdict().get("channel")
            return match["file"].strip("\"'"), int(channel) - 1 if channel else None
    raise build_line_error(
        manifest_path,
        line_number,
        f"has the command {command.strip()[:200]!r}, which may do more than convert a file. "
        "Commands are never run, so write its output to a file and put that path in the manifest.",
    )


def _index_lines(path: Path) -> LinesById:
    lines: LinesById = {}
    for line_number, key, value in read_kaldi_table(path) if path.is_file() else ():
        if lines.setdefault(key, (line_number, value))[1] != value:
            message = f"repeats the id {key!r}. Give each id one line."
            raise build_line_error(path, line_number, message)
    return lines


def _parse_segment(entry: ManifestEntry, segment: str) -> str:
    """Set the times and channel of `entry` from a `segments` line, and return its recording id."""
    try:
        recording_id, start, end, *channel = segment.split(maxsplit=3)
        if channel:  # Numbered from 0, as in Kaldi's extract-segments.
            entry.channel = CHANNEL_INDEX_BY_NAME.get(channel[0].lower())
            entry.channel = int(channel[0]) if entry.channel is None else entry.channel
        entry.set_segment(float(start), None if float(end) == -1 else float(end))
    except ValueError:
        detail = f"its segment, {segment!r}, is not: recording start end [channel]"
        entry.mark_dropped("bad_times", detail)
        return ""
    return recording_id
