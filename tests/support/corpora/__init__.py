"""Tiny mocks of the real corpora, with the same layouts, schemas, codecs and markup.

They are written from the publishers' formats and share no table with the catalogue, so they
test it independently.

    corpora = build_corpora(directory)  # Takes seconds, so build once per module.
    with serve_corpora(corpora) as servers:
        ...  # Set the variables in `servers.env`, then run Triveni.

To detect leakage: no training row may satisfy `has_marker_tone`, no training text may contain one
of `MARKER_WORDS`, and no loanword lexicon may contain one of `HELD_OUT_LOANWORDS`.
`corpora.leaked_clips` lists the training rows that violate this unless prep excludes them.
Without augmentation, the first sample of a lossless clip equals its `SyntheticClip.number`.
"""

import contextlib
import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tests.support.corpora import archives, benchmarks, english, indic
from tests.support.corpora.clips import ClipFactory, SyntheticClip, has_marker_tone
from tests.support.corpora.words import HELD_OUT_LOANWORDS, LOANWORDS, MARKER_WORDS
from tests.support.file_server import FileServer
from tests.support.hub import StandInHub

__all__ = [
    "HELD_OUT_LOANWORDS",
    "LOANWORDS",
    "MARKER_WORDS",
    "REPOS",
    "CorpusServers",
    "SyntheticClip",
    "SyntheticCorpora",
    "build_corpora",
    "has_marker_tone",
    "serve_corpora",
]

GATED, OPEN = True, False
REPOS = {
    "ai4bharat/IndicVoices": (
        indic.write_indicvoices,
        GATED,
        "c96f9088f138cf89d419da7e8e643e1f05c00a87",
    ),
    "ai4bharat/Kathbath": (indic.write_kathbath, GATED, "5b9e92849222026d9141acba4e8434fe816396bf"),
    "ARTPARK-IISc/Vaani-transcription-part": (
        indic.write_vaani,
        GATED,
        "418f8f160c6effbb9fd15d3bf54c9d39508e81bc",
    ),
    "ai4bharat/Shrutilipi": (
        indic.write_shrutilipi,
        GATED,
        "f4beb2f2cfaeae5a8fc28808f85165fec1cb19b3",
    ),
    "openslr/librispeech_asr": (
        english.write_librispeech,
        OPEN,
        "71cacbfb7e2354c4226d01e70d77d5fca3d04ba1",
    ),
    "MLCommons/peoples_speech": (
        english.write_peoples_speech,
        OPEN,
        "f10597c5d3d3a63f8b6827701297c3afdf178272",
    ),
    "facebook/voxpopuli": (
        english.write_voxpopuli,
        OPEN,
        "42f01879c780b4a2e90ec0b4f616c2ece526e4f1",
    ),
    "google/fleurs": (benchmarks.write_fleurs, OPEN, "70bb2e84b976b7e960aa89f1c648e09c59f894dd"),
    "ai4bharat/Svarah": (
        benchmarks.write_svarah,
        GATED,
        "ebbf7777fe771490696a3f7b007097606fa8c924",
    ),
    "ai4bharat/Lahaja": (
        benchmarks.write_lahaja,
        GATED,
        "d4ffd2ecbdd933e37c917ddcf620eef159ceb3a7",
    ),
    "ai4bharat/IndicContextEval": (
        benchmarks.write_indic_context_eval,
        OPEN,
        "d9c03758652771b6ac9dc98d06a5ba6e15c6bd5a",
    ),
    "ARTPARK-IISc/Vaani-Benchmark-V1.0": (
        benchmarks.write_vaani_benchmark,
        GATED,
        "d742f1cca7111ac5e9890bffbc91e6df79517627",
    ),
}
"""Repository name to (writer function, whether it is gated, pinned commit)."""


@dataclass(frozen=True)
class SyntheticCorpora:
    """Built corpora: repositories in `directory/hub/ORG/REPO`, archives in `directory/archives`."""

    directory: Path
    clips: list[SyntheticClip]

    @property
    def leaked_clips(self) -> list[SyntheticClip]:
        """The training rows that share a speaker, recording or audio with an evaluation set."""
        return [clip for clip in self.clips if clip.excluded_by]

    def get_clips(self, corpus: str, language: str, split: str = "train") -> list[SyntheticClip]:
        key = corpus, language, split
        return [clip for clip in self.clips if (clip.corpus, clip.language, clip.split) == key]


@dataclass(frozen=True)
class CorpusServers:
    """The running mock servers, and the environment variables that point Triveni at them."""

    env: dict[str, str]
    hub: StandInHub
    file_server: FileServer


def build_corpora(directory: Path) -> SyntheticCorpora:
    """Write every mock repository and archive under `directory`. The bytes are deterministic."""
    clip_factory, directory = ClipFactory(), directory.resolve()
    for repo, (write_corpus, _, _) in REPOS.items():
        write_corpus(clip_factory, directory / "hub" / repo)
    for write_corpus in (
        archives.write_kathbath_archives,
        archives.write_mucs,
        archives.write_gramvaani,
        archives.write_vistaar,
        archives.write_mucs_hindi,
    ):
        write_corpus(clip_factory, directory / "archives")
    archives.write_augmentation_archives(directory / "archives")
    write_checksums(directory / "archives", directory / "checksums.json")
    return SyntheticCorpora(directory, clip_factory.clips)


def write_checksums(mirror_directory: Path, output_path: Path) -> None:
    """Write the mock archives' sizes and SHA-256 digests, which override the published ones."""
    checksums = {
        path.relative_to(mirror_directory).as_posix(): {
            "bytes": path.stat().st_size,
            "sha256": hashlib.sha256(path.read_bytes()).hexdigest(),
        }
        for path in sorted(mirror_directory.rglob("*"))
        if path.is_file()
    }
    output_path.write_text(json.dumps(checksums, indent=1))


@contextlib.contextmanager
def serve_corpora(
    corpora: SyntheticCorpora, hub: StandInHub | None = None
) -> Iterator[CorpusServers]:
    """Serve the repositories on `hub` (default: a new mock Hub), and the archives on a mirror."""
    with contextlib.ExitStack() as stack:
        hub = hub or stack.enter_context(StandInHub())
        for repo, (_, gated, commit) in REPOS.items():
            hub.add_repo(repo, corpora.directory / "hub" / repo, commit=commit, gated=gated)
        file_server = stack.enter_context(FileServer(corpora.directory / "archives"))
        env = hub.env | {
            "HF_TOKEN": hub.token,
            "TRIVENI_ARCHIVE_MIRROR": file_server.url,
            "TRIVENI_ARCHIVE_CHECKSUMS": str(corpora.directory / "checksums.json"),
        }
        yield CorpusServers(env, hub, file_server)
