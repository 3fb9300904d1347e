"""Print the evaluation scores at the end of `triveni train`."""

from collections.abc import Sequence
from typing import Any

from rich.console import Console
from rich.table import Column, Table

from triveni.jobs.config.recipe import Recipe
from triveni.jobs.evaluation.summary import format_score_columns
from triveni.jobs.evaluation.tables import LEAKAGE_CHECKED_KEY
from triveni.jobs.run_directory.parent import UNCHECKED_LEAKAGE_NOTE
from triveni.jobs.synthetic.corpora import SYNTHETIC_SCHEME
from triveni.pipeline.text.scripts import NON_SPEECH


def print_scores(recipe: Recipe, scores: Sequence[dict[str, Any]]) -> None:
    """Print the example transcripts, then a table with one row per evaluation set."""
    columns = format_score_columns(scores)
    table = Table(Column("Set", no_wrap=True), *columns, box=None, pad_edge=False)
    for score, *cells in zip(scores, *columns.values(), strict=True):
        for example in score["examples"]:
            print(score["name"])
            print(f"  reference   {example['reference']}\n  hypothesis  {example['text']}")
        table.add_row(score["name"], *cells)
    if scores:
        Console(markup=False).print(table)
    if not all(score.get(LEAKAGE_CHECKED_KEY, True) for score in scores):
        print(UNCHECKED_LEAKAGE_NOTE)
    speech_sets = (source for source in recipe.eval if source.language != NON_SPEECH)
    patterns = (pattern for source in speech_sets for pattern in source.patterns)
    if any(pattern.startswith(SYNTHETIC_SCHEME) for pattern in patterns):
        print("This speech is synthetic. These scores do not predict accuracy on real speech.")
