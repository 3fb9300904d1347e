"""The evaluate stage: score the exported model on each evaluation set."""

from dataclasses import replace
from typing import Any

from triveni.jobs.evaluation.evaluation import Evaluation
from triveni.jobs.evaluation.results import SUBSET_ALL
from triveni.jobs.evaluation.sources import load_run_eval_sets
from triveni.jobs.evaluation.systems import TriveniSystem
from triveni.jobs.evaluation.tables import LEAKAGE_CHECKED_KEY
from triveni.jobs.run_directory.parent import is_training_data_known
from triveni.jobs.run_directory.run_sequence import Run
from triveni.jobs.run_directory.stage_status import LM_SCORES_KEY, has_all_scores
from triveni.jobs.runtime.waiting import Waiter
from triveni.model.decoding.settings import GREEDY, LM


def evaluate_run(run: Run, waiter: Waiter) -> list[dict[str, Any]]:
    """Return each set's scores and `host.examples` transcripts. Reuse stored scores if complete."""
    directory, results = run.directory, []
    if not has_all_scores(directory, run.recipe):
        _score_sets(run, waiter)
    for source in run.recipe.eval:
        transcripts = directory.get_transcripts_file(source.name).read_jsonl()
        scores = directory.get_scores_file(source.name).read_json()
        results.append(scores | {"examples": transcripts[: run.recipe.host.examples]})
    return results


def _score_sets(run: Run, waiter: Waiter) -> None:
    recipe, directory, name = run.recipe, run.directory, run.directory.name
    system = TriveniSystem.from_model(
        str(directory.package),
        name,
        compute=recipe.host,
        decode=GREEDY,
        second_decode=LM if recipe.language_model else None,
        tower=recipe.model.tower.name,
    )
    is_leakage_checked = is_training_data_known(directory)
    evaluation = Evaluation(
        output_directory=directory.evaluation,
        systems=[replace(system, tower_to_await=recipe.model.tower)],
        eval_sets=load_run_eval_sets(directory, recipe.eval),
        unchecked_systems=[] if is_leakage_checked else list(system.variants),
    )
    evaluation.transcribe_sets(recipe.host, waiter)
    record, cells = evaluation.score_outputs()
    rows = {(r["set"], r["system"]): r for r in record["rows"] if r["subset"] == SUBSET_ALL}
    for cell in cells:
        pairs = zip(cell.items, cell.outputs[name], strict=True)
        lines = (i.id_fields | {"reference": i.reference.text} | o._asdict() for i, o in pairs)
        directory.get_transcripts_file(cell.eval_set.name).write_jsonl(lines)
        scores = {"name": cell.eval_set.name} | rows[cell.eval_set.name, name]
        scores[LEAKAGE_CHECKED_KEY] = is_leakage_checked
        if recipe.language_model:
            scores[LM_SCORES_KEY] = rows[cell.eval_set.name, f"{name} ({LM})"]
        directory.get_scores_file(cell.eval_set.name).write_json(scores)
