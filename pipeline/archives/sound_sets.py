"""Published noise and impulse response sets, of which a bounded subset is kept for augmentation."""

import contextlib
import heapq
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Self

import numpy as np

from triveni.errors import InputError
from triveni.pipeline import audio
from triveni.pipeline.archives.archive import Archive
from triveni.pipeline.archives.download import ArchiveDownload
from triveni.pipeline.archives.members import read_members
from triveni.pipeline.archives.sets import ARCHIVE_SCHEME
from triveni.pipeline.archives.shard import MAX_RECORDING_S
from triveni.pipeline.augment_settings import MAX_SOUND_FILES, MIN_NOISE_SECONDS
from triveni.pipeline.batch import SAMPLE_RATE, Samples
from triveni.seeding import derive_seed
from triveni.storage.store import Store

MAX_EXCERPT_SECONDS = 10


@dataclass(frozen=True)
class SoundSet:
    """A directory of noises or impulse responses in a published archive."""

    archive: Archive
    member_directory: str
    """The name of that directory, at any depth in the archive."""
    corpus: str
    licence: str

    @property
    def archives(self) -> list[Archive]:
        return [self.archive]

    def apply_environment_overrides(self) -> Self:
        """Apply the mirror and checksum variables to the archive."""
        return replace(self, archive=self.archive.apply_environment_overrides())


_MUSAN = Archive(
    "https://www.openslr.org/resources/17/musan.tar.gz",
    11_086_114_085,
    "86d1061c7e15b5c9e906777685c519701df51bfde3001e1070dcc9ffac955ee1",
)
_RIRS = Archive(
    "https://www.openslr.org/resources/28/rirs_noises.zip",
    1_311_166_223,
    "3b50cfde915b3984738169b4beb341e9f6b8062ae4c2076146c5db71c2c05dc7",
)

SOUND_SETS = {
    f"{ARCHIVE_SCHEME}musan/noise": SoundSet(_MUSAN, "noise", "MUSAN", "CC-BY-4.0"),
    f"{ARCHIVE_SCHEME}musan/music": SoundSet(_MUSAN, "music", "MUSAN", "CC-BY-4.0"),
    # The archive's real responses have other terms, some of them for research only.
    f"{ARCHIVE_SCHEME}rirs/simulated": SoundSet(
        _RIRS, "simulated_rirs", "OpenSLR 28", "Apache-2.0"
    ),
}


def write_sound_subset(sound_set: SoundSet, archives_directory: Store, output_file: Store) -> None:
    """Write a zip of FLAC excerpts, selected by a hash of their paths so that every run agrees."""
    download = ArchiveDownload(sound_set.archive, archives_directory)
    excerpts = _read_excerpts(sound_set, download)
    subset = heapq.nsmallest(MAX_SOUND_FILES, excerpts, key=lambda pair: pair[0])
    if not subset:
        raise InputError(
            f"{download.archive} has no usable sound under {sound_set.member_directory}. "
            f"Delete {download.directory} to download it again."
        )
    with output_file.open_atomic_writer() as output, zipfile.ZipFile(output, "w") as zip_file:
        for index, (_, samples) in enumerate(subset):
            zip_file.writestr(zipfile.ZipInfo(f"{index:04d}.flac"), audio.encode_flac(samples))


def _read_excerpts(sound_set: SoundSet, download: ArchiveDownload) -> Iterator[tuple[int, Samples]]:
    """Yield each excerpt with its sort key. Skip unusable files, which a user cannot remove."""

    def is_set_member(name: PurePosixPath) -> bool:
        return name.suffix == ".wav" and sound_set.member_directory in name.parent.parts

    max_samples = MAX_EXCERPT_SECONDS * SAMPLE_RATE
    min_samples = round(MIN_NOISE_SECONDS * SAMPLE_RATE)
    for name, data in read_members(download, is_set_member):
        with contextlib.suppress(audio.AudioDecodeError, audio.AudioTooLongError):
            samples = audio.decode_audio(data, max_seconds=MAX_RECORDING_S)
            start = max(len(samples) - max_samples, 0) // 2  # The middle, since music fades in.
            samples = np.trim_zeros(samples[start : start + max_samples], "f")
            if len(samples) >= min_samples and np.diff(samples[:min_samples]).any():
                yield derive_seed(str(name)), samples.copy()
