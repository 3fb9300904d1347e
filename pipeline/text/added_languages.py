"""Languages that a recipe adds to the built-in ones, and that its model stores."""

import re
from collections.abc import Collection

from triveni.errors import InputError
from triveni.pipeline.text.scripts import (
    CODE_MIXED,
    ENGLISH,
    LANGUAGES,
    LanguageTable,
    resolve_language_code,
)


def merge_built_in_languages(added_languages: LanguageTable) -> LanguageTable:
    """Return the built-in and added languages, rejecting a code or name that is already in use."""
    known = {**LANGUAGES, **added_languages}
    for code, language in added_languages.items():
        if not re.fullmatch("[a-z]{2,3}", code):
            raise InputError(
                f"Cannot add the language {code!r}. Use a code of two or three lowercase "
                "letters, such as sat."
            )
        if code in LANGUAGES:
            raise InputError(f"{LANGUAGES[code].name} ({code}) is built in, and cannot be added.")
        for name in filter(None, (code, language.name)):
            if code == CODE_MIXED or resolve_language_code(name, known) != code:
                raise InputError(f"Cannot add the language {code!r}: {name!r} is already in use.")
    return known


def merge_parent_languages(
    parent_languages: LanguageTable, recipe_languages: LanguageTable
) -> LanguageTable:
    """Return all languages of a run. The recipe may redeclare a parent's, in the same script."""
    for code in parent_languages.keys() & recipe_languages.keys():
        parent_script, script = parent_languages[code].script, recipe_languages[code].script
        if parent_script != script:
            raise InputError(
                f"The parent run writes {code!r} in {parent_script}, and this recipe in {script}. "
                f"Keep {parent_script}, or use another code for the new script."
            )
    return merge_built_in_languages({**parent_languages, **recipe_languages})


def sort_model_languages(codes: Collection[str], known_languages: LanguageTable) -> LanguageTable:
    """Order `codes`: built-in languages, added languages, then English (always included)."""
    order = [*LANGUAGES, *sorted(known_languages.keys() - LANGUAGES.keys())]
    sorted_codes = [code for code in order if code in codes and code != ENGLISH]
    return {code: known_languages[code] for code in (*sorted_codes, ENGLISH)}
