"""Fuzz cases for corpus formats: audio files, tar and zip archives, and utterance tables."""

import gzip
import io
import tarfile
import zipfile
from types import SimpleNamespace

import numpy as np

from tests.fuzz import decode_utf8, register_case
from tests.support.corpora.clips import encode_samples
from triveni.pipeline import audio
from triveni.pipeline.archives import layouts
from triveni.pipeline.archives.members import read_members
from triveni.pipeline.audio import containers

SAMPLES = np.arange(400, dtype=np.int16)
CODECS = ("wav", "float", "flac", "ogg", "mp3", "m4a", "aiff", "au", "w64", "rf64")
ENCODED_FILES = [encode_samples(SAMPLES, codec) for codec in CODECS]


@register_case(
    *ENCODED_FILES, b"\x1a\x45\xdf\xa3\x81\0\x18\x53\x80\x67\x81\0", b"ID3\4\0\0\0\0\0\1\0\xff"
)
def fuzz_truncation_check(data, directory):
    containers.is_truncated(io.BytesIO(data))


@register_case(*ENCODED_FILES)
def fuzz_audio_decoder(data, directory):
    audio.decode_audio(data, max_seconds=20)


def build_small_tar():
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as tar:
        for name in ("hindi/text", "hindi/घर.wav"):
            tar.addfile(tarfile.TarInfo(name))
    return file.getvalue()[:3072]


def build_small_zip():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo("hindi/text"), "a घर", zipfile.ZIP_DEFLATED)
    return file.getvalue()


@register_case(build_small_tar(), gzip.compress(build_small_tar(), mtime=0), build_small_zip())
def fuzz_archive_members(data, directory):
    download = SimpleNamespace(
        archive="fuzzed", directory=directory, size=len(data), open=lambda: io.BytesIO(data)
    )
    list(read_members(download, lambda name: True))


def _parse_layout(layout, data):
    parts = [*decode_utf8(data).split("|"), "", ""]
    lines = ([*filter(str.strip, part.split("\n"))] for part in parts)
    list(layout.parse_tables(dict(zip(layout.table_names, lines, strict=False))))


@register_case("a.wav घर चलो\nb", expected_errors=[ValueError])
def fuzz_kaldi_clips(data, directory):
    _parse_layout(layouts.KALDI_CLIPS, data)


@register_case("a talk 0.5 2|a घर|a s1", expected_errors=[ValueError])
def fuzz_kaldi_segments(data, directory):
    _parse_layout(layouts.KALDI_SEGMENTS, data)


@register_case('{"audio_filepath": "x/a.wav", "text": "घर"}', expected_errors=[ValueError])
def fuzz_archive_manifest(data, directory):
    _parse_layout(layouts.JSONL_MANIFEST, data)
