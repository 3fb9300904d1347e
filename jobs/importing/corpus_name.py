"""Name the corpus of an import. Speaker ids are compared only within a corpus."""

from collections.abc import Set
from pathlib import Path

from triveni.errors import InputError
from triveni.jobs.importing.parent_speakers import ParentRun
from triveni.pipeline.manifests.entries import infer_split
from triveni.pipeline.prep.diagnostics import MIN_UNIQUE_ID_CHARS
from triveni.pipeline.prep.split_keys import get_speaker_ids

FALLBACK_NAME = "imported"


def validate_corpus_name(name: str) -> None:
    """Raise `InputError` if `name` cannot be part of a split key."""
    if not all(map(_is_allowed, name)):
        raise InputError(f"--corpus is {name!r}. Use a name without colons or control characters.")


def choose_corpus_name(source: Path, speaker_keys: Set[str], parent: ParentRun) -> str:
    """Return the corpus in which `parent` has one of the long speaker ids, or a directory's name.

    That directory is the nearest to `source` that is not named after a split, so that separate
    imports of `calls/train` and `calls/test` have the same corpus.
    """
    for corpus, keys in sorted(parent.get_keys_by_corpus().items()):
        if any(len(name) >= MIN_UNIQUE_ID_CHARS for name in get_speaker_ids(keys & speaker_keys)):
            return corpus
    path = source.resolve()
    names = (each.name for each in (path, *path.parents) if each.is_dir())
    name = next((name for name in names if not infer_split(name)), "") or FALLBACK_NAME
    return "".join(character if _is_allowed(character) else "-" for character in name)


def _is_allowed(character: str) -> bool:
    return character != ":" and character.isprintable()
