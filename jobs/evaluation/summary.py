"""Format a run's evaluation scores as table columns, for the terminal and the model card."""

from collections.abc import Sequence
from typing import Any

from triveni.jobs.run_directory.stage_status import LM_SCORES_KEY
from triveni.model.scoring.rules import STANDARD_RULE

_RATE_TITLES = {"cer": "CER %", "wer": "WER %", "lid_accuracy": "LID accuracy %"}


def format_score_columns(scores: Sequence[dict[str, Any]]) -> dict[str, list[str]]:
    """Map each column title to its cells, with one cell per evaluation set in `scores`."""
    rules = [score.get("rule", STANDARD_RULE) for score in scores]
    columns = {"Rule": rules} if {*rules} - {STANDARD_RULE} else {}
    columns["Clips"] = [str(score["clips"]) for score in scores]
    for key, title in _RATE_TITLES.items():
        columns[title] = [_format_rate(score[key]) for score in scores]
        if key == "wer" and any(LM_SCORES_KEY in score for score in scores):
            lm_rates = (score.get(LM_SCORES_KEY, {}).get(key) for score in scores)
            columns[f"{title} with LM"] = list(map(_format_rate, lm_rates))
    return columns


def _format_rate(value: float | None) -> str:
    return "-" if value is None else f"{value:.1f}"
