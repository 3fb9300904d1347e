"""The registry of `archive://` URLs, and the published archives that contain each set."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from triveni.pipeline.archives import layouts
from triveni.pipeline.archives.archive import Archive
from triveni.pipeline.text.scripts import ENGLISH, LANGUAGES

ARCHIVE_SCHEME = "archive://"

_KATHBATH = "https://objectstore.e2enetworks.net/indic-superb/kathbath"
_MUCS_HINDI = "https://www.openslr.org/resources/103"
_MUCS = "https://www.openslr.org/resources/104"
_GRAMVAANI = "https://www.openslr.org/resources/118"
_VISTAAR = "https://indicwhisper.objectstore.e2enetworks.net/vistaar_benchmarks"

# Leading zeros are stripped, so that the id matches the integer column of the Hub's copy.
_KATHBATH_SPEAKER = r"\d+-0*(\d+)-[mf]"
_GRAMVAANI_SPEAKER = r"(\d+-\d+)-\d+"
_MUCS_HINDI_SPEAKER = r"\d+_(\d+)"


class UsageTerms(NamedTuple):
    """Licence terms that restrict use, which a recipe must name in `accept_terms`."""

    name: str
    summary: str


_ACADEMIC = UsageTerms("gramvaani", "academic use only (https://www.openslr.org/118)")
_MICROSOFT = UsageTerms(
    "mucs_hindi", "the Microsoft Research open data licence (https://www.openslr.org/103)"
)
_IIT_MADRAS = UsageTerms("indictts", "IIT Madras's own licence for IndicTTS")


@dataclass(frozen=True)
class ArchiveSet:
    """The location and layout of one split of one language within published archives."""

    audio_archive: Archive
    transcript_archive: Archive
    layout: layouts.TranscriptLayout
    language_directory: str = ""
    """The name of a directory, at any depth, that contains the set's audio and tables."""
    split_directory: str = ""
    """The name of a second directory that the paths of its tables must contain."""
    speaker_pattern: str = ""
    """A regular expression that matches a whole utterance id and captures the speaker id."""
    terms: UsageTerms | None = None

    @property
    def archives(self) -> list[Archive]:
        return list(dict.fromkeys((self.audio_archive, self.transcript_archive)))

    def apply_environment_overrides(self) -> Self:
        """Apply the mirror and checksum variables to both archives."""
        return replace(
            self,
            audio_archive=self.audio_archive.apply_environment_overrides(),
            transcript_archive=self.transcript_archive.apply_environment_overrides(),
        )


_NamedSets = Iterator[tuple[str, ArchiveSet]]


def _get_language_directory(language: str) -> str:
    return LANGUAGES[language].name.lower()


def _list_kathbath_sets() -> _NamedSets:
    for quality, known_size, unknown_size, tables_size in (
        ("clean", 3_587_717_120, 2_207_580_160, 208_998_400),
        ("noisy", 3_456_552_960, 1_418_004_480, 15_646_720),
    ):
        tables = Archive(f"{_KATHBATH}/{quality}/transcripts_n2w.tar", tables_size)
        for split, audio in (
            ("test_known", Archive(f"{_KATHBATH}/{quality}/testkn_audio.tar", known_size)),
            ("test", Archive(f"{_KATHBATH}/{quality}/testunk_audio.tar", unknown_size)),
        ):
            for language in (code for code in LANGUAGES if code != ENGLISH):
                directory = _get_language_directory(language)
                archive_set = ArchiveSet(
                    audio, tables, layouts.KATHBATH, directory, split, _KATHBATH_SPEAKER
                )
                yield f"kathbath/{quality}/{split}/{language}", archive_set


def _list_mucs_sets() -> _NamedSets:
    for name, archive in {
        "train/hi": Archive(f"{_MUCS}/Hindi-English_train.tar.gz"),
        "train/bn": Archive(f"{_MUCS}/Bengali-English_train.tar.gz"),
        "test/hi": Archive(
            f"{_MUCS}/Hindi-English_test.tar.gz",
            443_929_204,
            "93e358b3bf8233a897fcd353c1f4f98fdda6b8c01b7eed17a70c7dd26e984b37",
        ),
        "test/bn": Archive(
            f"{_MUCS}/Bengali-English_test.tar.gz",
            606_285_637,
            "2e3604eab0839be8c4e2d92cdd2638a91922fbd7b16ddd08465c0e8e8b64bfe1",
        ),
    }.items():
        yield f"mucs/{name}", ArchiveSet(archive, archive, layouts.KALDI_SEGMENTS)
    blind = Archive(
        f"{_MUCS}/subtask2_blindtest_wReadme.tar.gz",
        1_008_263_116,
        "b134ba007e6a310a2ca2a89619257ea6e7de744e135043c8c517cc05a404889a",
    )
    for code in ("hi", "bn"):
        directory = _get_language_directory(code)
        yield f"mucs/blind/{code}", ArchiveSet(blind, blind, layouts.KALDI_SEGMENTS, directory)


def _list_mucs_hindi_sets() -> _NamedSets:
    for split in ("train", "test"):
        archive = Archive(f"{_MUCS_HINDI}/Hindi_{split}.tar.gz")
        archive_set = ArchiveSet(archive, archive, layouts.MUCS_CLIPS, terms=_MICROSOFT)
        yield f"mucs_hindi/{split}/hi", replace(archive_set, speaker_pattern=_MUCS_HINDI_SPEAKER)


def _list_gramvaani_sets() -> _NamedSets:
    for split, name in (("train", "GV_Train_100h"), ("dev", "GV_Dev_5h"), ("test", "GV_Eval_3h")):
        archive = Archive(f"{_GRAMVAANI}/{name}.tar.gz")
        archive_set = ArchiveSet(archive, archive, layouts.KALDI_CLIPS, terms=_ACADEMIC)
        yield f"gramvaani/{split}/hi", replace(archive_set, speaker_pattern=_GRAMVAANI_SPEAKER)


def _list_vistaar_sets() -> _NamedSets:
    for name, speaker, terms in (
        ("kathbath", _KATHBATH_SPEAKER, None),
        ("kathbath_noisy", _KATHBATH_SPEAKER, None),
        ("commonvoice", "", None),
        ("fleurs", "", None),
        ("indictts", "", _IIT_MADRAS),
        ("mucs", _MUCS_HINDI_SPEAKER, _MICROSOFT),
        ("gramvaani", _GRAMVAANI_SPEAKER, _ACADEMIC),
    ):
        archive = Archive(f"{_VISTAAR}/{name}.zip")
        hindi = ArchiveSet(archive, archive, layouts.JSONL_MANIFEST, _get_language_directory("hi"))
        yield f"vistaar/{name}/hi", replace(hindi, speaker_pattern=speaker, terms=terms)


_OPENSLR_SETS = (*_list_mucs_sets(), *_list_mucs_hindi_sets(), *_list_gramvaani_sets())
ARCHIVE_SETS = {
    ARCHIVE_SCHEME + name: archive_set
    for name, archive_set in (*_list_kathbath_sets(), *_OPENSLR_SETS, *_list_vistaar_sets())
}
