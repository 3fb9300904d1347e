"""Update the package inside a run directory: its language model and its model card."""

from collections.abc import Mapping
from dataclasses import replace

from triveni.jobs.packages.model_card import build_model_card
from triveni.jobs.run_directory.layout import RunDirectory
from triveni.jobs.run_directory.stage_status import LM_SCORES_KEY
from triveni.model.package.package import MODEL_CARD_FILE, Package
from triveni.storage.store import Store


def install_language_model(run_directory: RunDirectory, files: Mapping[str, bytes]) -> None:
    """Add the language model `files` to the run's package.

    Scores of an earlier language model are deleted first, so that an interruption cannot leave
    them attributed to the new one.
    """
    recipe, package = run_directory.read_recipe(), Package.from_directory(run_directory.package)
    assert recipe
    score_files = (run_directory.get_scores_file(source.name) for source in recipe.eval)
    scored = filter(Store.exists, score_files)
    if stale := {file: scores for file in scored if LM_SCORES_KEY in (scores := file.read_json())}:
        for file, scores in stale.items():
            del scores[LM_SCORES_KEY]
            file.write_json(scores)
        write_model_card(run_directory)
    updated = replace(package, extra_files={**package.extra_files, **files})
    updated.save_to_directory(run_directory.package)


def write_model_card(run_directory: RunDirectory) -> None:
    """Regenerate the model card of an exported run, with its current scores."""
    card = build_model_card(Package.from_directory(run_directory.package), run_directory)
    file = run_directory.package / MODEL_CARD_FILE
    if not file.exists() or file.read_bytes() != card:
        file.write_bytes(card)
