"""Download corpora published as tar or zip archives, and convert them once to Parquet shards."""

from triveni.pipeline.archives.conversion import (
    check_archive_access,
    convert_archives,
    fetch_sound_sets,
)
from triveni.pipeline.archives.sets import ARCHIVE_SCHEME, ARCHIVE_SETS
from triveni.pipeline.archives.sound_sets import SOUND_SETS

__all__ = [
    "ARCHIVE_SCHEME",
    "ARCHIVE_SETS",
    "SOUND_SETS",
    "check_archive_access",
    "convert_archives",
    "fetch_sound_sets",
]
