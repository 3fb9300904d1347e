"""Fuzz cases for the manifests that `import` and `score` read."""

import gzip
import json
import shutil

from tests.fuzz import decode_utf8, register_case
from triveni.jobs.importing.discovery import ManifestReader
from triveni.pipeline.manifests.entries import MAX_TIMESTAMP_S, SPLITS
from triveni.pipeline.manifests.kaldi import parse_pipe_command
from triveni.pipeline.manifests.transcript_manifest import HYPOTHESIS, read_transcripts

TABLE_SEEDS = (
    '\ufeffsep=;\r\nFile Name;Text;Speaker;Start;End\r\na.wav;"घर; ""चलो""";s;0,5;1:15.5\r\n',
    'Title\n\npath\tsentence\tlocale\tsplit\na.mp3\t"घर\nचलो"\thi\tdev\n',
    '{"audio_filepath": "a.wav", "text": "घर", "offset": 0.5, "duration": 2}',
    '[{"file": "a.wav", "text": NaN, "start_ms": 5, "end_ms": "1,500", "channel": [0]}]',
    'LJ1|"Go, 2|"Go, two\nLJ2|घर|घर\n',
)
SUPERVISION = {
    "id": "a",
    "recording_id": "r",
    "start": 0,
    "duration": 1,
    "channel": 0,
    "text": "घर",
}
RECORDING = {
    "id": "r",
    "sampling_rate": 8000,
    "sources": [{"type": "command", "channels": [0, 1], "source": "cat r.wav"}],
    "transforms": [{"name": "Resample"}],
}
CUT = {
    "id": "c",
    "type": "MonoCut",
    "start": 1,
    "supervisions": [SUPERVISION],
    "recording": RECORDING,
}


def _parse_manifests(directory, names, data):
    """Split `data` at form feeds into the files `names`, and parse them without opening audio."""
    shutil.rmtree(source := directory / "source", ignore_errors=True)
    source.mkdir()
    for name, part in zip(names, data.split(b"\f", len(names) - 1), strict=False):
        (source / name).write_bytes(part)
    for manifest in ManifestReader().read_source(source):
        for entry in (entry for entry in manifest.entries if not entry.drop_reason):
            assert entry.split in ("", *SPLITS) and 0 <= (entry.start_s or 0) < MAX_TIMESTAMP_S
            assert type(entry.channel) in (int, type(None))
            fields = entry.normalized_audio_path, entry.text, entry.id, entry.speaker
            "".join([*fields, entry.language]).encode()  # Raises on a lone surrogate.


@register_case(*TABLE_SEEDS)
def fuzz_table_manifest(data, directory):
    _parse_manifests(directory, ["metadata.csv"], data)


@register_case(gzip.compress(TABLE_SEEDS[2].encode(), mtime=0))
def fuzz_gzipped_manifest(data, directory):
    _parse_manifests(directory, ["train.jsonl.gz"], data)


@register_case("r flac -cds r.flac |\fa घर\fa r 0.5 -1\fa s1\fa hi", "a a.wav\fa घर")
def fuzz_kaldi_directory(data, directory):
    _parse_manifests(directory, ["wav.scp", "text", "segments", "utt2spk", "utt2lang"], data)


@register_case(
    "sox -t wav 'a b.wav' -r 16k -t wav - remix 2 rate -v 16k",
    "/bin/ffmpeg -v quiet -i a.mp3 -ar 16000 -f wav pipe:1",
    "sph2pipe -f wav -p -c 1 a.sph",
)
def fuzz_kaldi_command(data, directory):
    file, _ = parse_pipe_command(decode_utf8(data), directory, 1)
    assert file in decode_utf8(data)


@register_case(json.dumps(CUT))
def fuzz_lhotse_cuts(data, directory):
    _parse_manifests(directory, ["cuts.jsonl"], data)


@register_case(f"{json.dumps(SUPERVISION)}\f{json.dumps(RECORDING)}")
def fuzz_lhotse_supervisions(data, directory):
    _parse_manifests(directory, ["supervisions.jsonl", "recordings.jsonl"], data)


@register_case(
    'Title\nID,Text,text2\na,"घर, चलो",घर', "id\ttext\na\tघर", '{"id": 1, "text": "a"}', "a घर"
)
def fuzz_transcript_manifest(data, directory):
    file = directory / ("manifest.csv" if b"," in data and b"{" not in data else "manifest.txt")
    file.write_bytes(data)
    read_transcripts(file, HYPOTHESIS)
