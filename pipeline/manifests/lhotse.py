"""Parse Lhotse manifests as plain JSON, with one entry per supervision."""

from collections.abc import Iterator
from pathlib import Path

from triveni.errors import InputError
from triveni.pipeline.manifests.entries import ManifestEntry, infer_split
from triveni.pipeline.manifests.kaldi import parse_pipe_command
from triveni.pipeline.manifests.tabular import (
    JSON_FORMATS,
    Record,
    build_line_error,
    get_format_suffix,
    read_json_objects,
    to_cell_text,
)

CUTS, SUPERVISIONS, RECORDINGS = "cuts", "supervisions", "recordings"
_SCHEMA_ERRORS = (AttributeError, KeyError, TypeError, ValueError, OverflowError)


def detect_manifest_kind(path: Path) -> str | None:
    """Return CUTS, SUPERVISIONS or RECORDINGS by the first object, or None for other formats."""
    if get_format_suffix(path) in JSON_FORMATS:
        match next((record for _, record in read_json_objects(path)), None):
            case {"supervisions": _} | {"type": "MonoCut" | "MixedCut" | "PaddingCut"}:
                return CUTS
            case {"recording_id": _, "start": _, "duration": _, "channel": _}:
                return SUPERVISIONS
            case {"sources": list(), "sampling_rate": _}:
                return RECORDINGS
    return None


def read_lhotse_manifest(path: Path, *, requires_text: bool = True) -> Iterator[ManifestEntry]:
    """Yield the entries of a cut manifest, or of a supervision manifest with sibling recordings.

    Unless `requires_text`, a cut without supervisions, or a recording, is one entry.
    """
    kind = detect_manifest_kind(path)
    recordings = _load_recordings(path) if kind == SUPERVISIONS else {}
    for line_number, record in read_json_objects(path):
        try:
            if kind == RECORDINGS:
                channels = [index for source in record["sources"] for index in source["channels"]]
                record = record | {"start": 0, "channel": channels, "recording": record}
            if kind != SUPERVISIONS:
                if not (requires_text or record.get("supervisions")):
                    whole_cut = {"id": record["id"], "start": 0, "duration": record.get("duration")}
                    record = record | {"supervisions": [whole_cut]}
                yield from _parse_cut(record, path, line_number)
            else:
                recording = recordings.get(to_cell_text(record["recording_id"]))
                yield _parse_supervision(ManifestEntry(path, line_number), record, recording, 0)
        except _SCHEMA_ERRORS as error:
            message = f"does not match Lhotse's schema ({error!r}). Regenerate the manifest."
            raise build_line_error(path, line_number, message) from None


def find_sibling_manifest(path: Path, kind: str, sibling_kind: str) -> Path:
    """Return the existing file whose name is that of `path` with `sibling_kind` for `kind`."""
    sibling = path.with_name(path.name.replace(kind, sibling_kind))
    if sibling == path or not sibling.is_file():
        raise InputError(
            f"{path} contains only {kind}. Put the {sibling_kind} in the same directory, under "
            f"file names that differ only in the words {kind} and {sibling_kind}."
        )
    return sibling


def has_sibling_cuts(path: Path) -> bool:
    """Return whether `path` has supervisions or recordings, and a sibling has cuts of its split."""
    has_kind_in_name = SUPERVISIONS in path.name or RECORDINGS in path.name
    if get_format_suffix(path) not in JSON_FORMATS or not has_kind_in_name:
        return False
    return any(
        infer_split(file.name) == infer_split(path.name) and detect_manifest_kind(file) == CUTS
        for file in path.parent.glob(f"*{CUTS}*")
    )


def _load_recordings(supervisions_path: Path) -> dict[str, Record]:
    records = read_json_objects(find_sibling_manifest(supervisions_path, SUPERVISIONS, RECORDINGS))
    return {to_cell_text(record.get("id")): record for _, record in records}


def _parse_cut(cut: Record, path: Path, line_number: int) -> Iterator[ManifestEntry]:
    entry = ManifestEntry(path, line_number, id=to_cell_text(cut["id"]))
    if cut.get("type") in ("MixedCut", "PaddingCut"):
        yield entry.mark_dropped("not_a_file", f"a {cut['type']} has no single audio file")
    elif not cut.get("supervisions"):
        yield entry.mark_dropped("no_text", "the cut has no supervision")
    else:
        for supervision in cut["supervisions"]:
            # A mono cut's channel takes precedence over the channels of its supervision.
            channel = cut.get("channel", 0)
            if "channel" not in supervision or ("channel" in cut and not isinstance(channel, list)):
                supervision = supervision | {"channel": channel}
            entry = ManifestEntry(path, line_number)
            yield _parse_supervision(entry, supervision, cut.get("recording"), cut["start"])


def _parse_supervision(
    entry: ManifestEntry, supervision: Record, recording: Record | None, offset_s: float
) -> ManifestEntry:
    entry.id, entry.text, entry.speaker, entry.language = (
        to_cell_text(supervision.get(key)) for key in ("id", "text", "speaker", "language")
    )
    start_s = round(float(offset_s) + float(supervision["start"]), 6)
    entry.set_segment(start_s, round(start_s + float(supervision["duration"]), 6))
    if not recording:
        return entry.mark_dropped("no_audio", "its recording is missing from the manifests")
    if transforms := {step["name"] for step in recording.get("transforms") or ()} - {"Resample"}:
        detail = f"its recording is transformed by {', '.join(sorted(transforms))}"
        return entry.mark_dropped("not_a_file", detail)
    channel = supervision.get("channel", 0)
    channels = channel if isinstance(channel, list) else [channel]
    source = next((s for s in recording["sources"] if set(channels) <= set(s["channels"])), None)
    if source is None or source["type"] not in ("file", "command"):
        return entry.mark_dropped("not_a_file", f"no single file contains channel {channel}")
    entry.raw_audio_path = to_cell_text(source["source"])
    if source["type"] == "command":
        entry.raw_audio_path, entry.channel = parse_pipe_command(
            entry.raw_audio_path, entry.manifest_path, entry.line_number
        )
    if len(channels) == 1 < len(source["channels"]):
        entry.channel = source["channels"].index(channels[0])
    elif set(channels) != set(source["channels"]):
        entry.mark_dropped("bad_channel", f"it needs a mix of channels {channel} only")
    return entry
