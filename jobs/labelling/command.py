"""Implement `triveni label`. The source and the model are validated before Ray starts."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from triveni import __version__
from triveni.errors import InputError
from triveni.jobs.config.recipe import HostSettings
from triveni.jobs.evaluation.actor_pool import ModelActorPool
from triveni.jobs.evaluation.transcription import MIN_CLIPS_TO_COMPILE
from triveni.jobs.labelling.options import SourceOptions
from triveni.jobs.labelling.output import LabelDirectory
from triveni.jobs.labelling.recipe import generate_recipe_yaml
from triveni.jobs.labelling.report import render_report
from triveni.jobs.labelling.rows import LabelSource
from triveni.jobs.labelling.sources import SourceLister, partition_spans, run_in_threads
from triveni.jobs.labelling.summary import LabelSummary, format_unlabelled_rows
from triveni.jobs.labelling.teachers import Teacher
from triveni.jobs.labelling.worker import LabelActor, ShardTask
from triveni.jobs.run_directory.job import open_cluster_session
from triveni.jobs.run_directory.layout import open_persistent_store
from triveni.jobs.run_directory.lock import RunLock
from triveni.jobs.runtime.progress import open_progress_bar
from triveni.jobs.runtime.resources import require_gpus_or_cluster
from triveni.jobs.runtime.waiting import Waiter
from triveni.storage.store import Store, to_jsonl_line


@dataclass(frozen=True, kw_only=True)
class LabelRequest:
    """The parsed arguments and options of `triveni label`."""

    source: SourceOptions
    teacher: Teacher
    output_directory: str
    max_seconds: float
    shard_rows: int | None
    host: HostSettings


def run_label_request(request: LabelRequest) -> dict[str, Any]:
    """Write the shards that the output directory lacks, then its report and recipe.

    Returns:
        The record that `--json` prints.
    """
    output = LabelDirectory(open_persistent_store(request.output_directory, "--out"))
    _require_separate_directories(request.source.location, output.store)
    output.require_own_directory()
    teacher, cache = request.teacher, request.host.open_cache()
    with RunLock(output.store, "--out").hold_lock():
        lister = SourceLister(request.source, teacher.languages, output.source_directory, cache)
        source = lister.list_source()
        _validate_source(source, request)
        tasks = [
            ShardTask(*pair)
            for pair in enumerate(partition_spans(source.spans, request.shard_rows))
        ]
        output.save_settings(
            {
                "model": teacher.name,
                "model_digest": teacher.fingerprint,
                "source": request.source.location.encode(errors="backslashreplace").decode(),
                "source_digest": _compute_source_digest(tasks),
                "max_seconds": request.max_seconds,
                "shards": len(tasks),
                "version": __version__,
            }
        )
        finished = output.list_finished_shards()
        if pending := [task for task in tasks if task.shard_index not in finished]:
            arguments = {
                "teacher": teacher,
                "output": output,
                "cache": cache,
                "max_seconds": request.max_seconds,
                "markup": source.stream_settings.get("markup", "plain"),
                "language": next(iter(source.languages)) if len(source.languages) == 1 else None,
                # It depends on the whole source, so that a resume computes the same values.
                "allow_compilation": sum(s.weight for s in source.spans) >= MIN_CLIPS_TO_COMPILE,
            }
            label_shards(pending, len(tasks), arguments, request.host)
        output.remove_partial_files()
        return _write_results(request, source, output, len(tasks))


def label_shards(
    tasks: Sequence[ShardTask],
    shard_count: int,
    actor_arguments: dict[str, Any],
    host: HostSettings,
) -> None:
    """Connect to Ray, and run `tasks`, which are the unfinished ones of `shard_count`."""
    with open_cluster_session(waiter := Waiter()):
        require_gpus_or_cluster(host)
        with open_progress_bar("Labelling", shard_count, shard_count - len(tasks)) as advance:
            pool = ModelActorPool(LabelActor, actor_arguments, host, waiter)
            tasks_by_name = {f"shard {task.shard_index}": task for task in tasks}
            pool.run_tasks("label_shard", tasks_by_name, lambda: advance(""))


def _require_separate_directories(source_location: str, output_store: Store) -> None:
    source_url = Store(source_location).to_absolute().url
    if f"{output_store.to_absolute()}/".startswith(f"{source_url}/"):
        raise InputError(
            f"--out is inside {source_location}, so a resume would read the labels as input. "
            "Give it a directory outside the source."
        )


def _validate_source(source: LabelSource, request: LabelRequest) -> None:
    if not source.spans:
        lines = format_unlabelled_rows(source.unlabelled_rows)
        raise InputError("\n".join([f"{request.source.location} has no row to label.", *lines]))
    if None in source.languages and not request.teacher.detects_language:
        raise InputError(f"The baseline {request.teacher.name} needs --language, such as Hindi.")


def _compute_source_digest(tasks: Sequence[ShardTask]) -> str:
    """Digest the rows of each shard, so that a resume cannot assign a row to another one."""
    digest = hashlib.sha256()
    for task in tasks:
        digest.update(to_jsonl_line([span.identity for span in task.spans]))
    return digest.hexdigest()


def _write_results(
    request: LabelRequest, source: LabelSource, output: LabelDirectory, shard_count: int
) -> dict[str, Any]:
    summary = LabelSummary(unlabelled_rows=list(source.unlabelled_rows))
    readers = [partial(output.read_summary, index) for index in range(shard_count)]
    for shard_summary in run_in_threads("Summarizing", readers):
        summary.merge_summary(shard_summary)
    if not summary.row_count:
        for index in range(shard_count):  # So that the directory accepts a corrected command.
            output.get_shard_file(index).remove_path()
        lines = format_unlabelled_rows(summary.unlabelled_rows)
        raise InputError("\n".join([f"No row of {request.source.location} was labelled.", *lines]))
    output.write_dropped_rows(summary.unlabelled_rows)
    output.report_file.write_bytes(render_report(summary, request.teacher.name, output).encode())
    if summary.languages and not output.recipe_file.exists():  # The user may have edited it.
        corpus = {"corpus": request.source.corpus} if request.source.corpus else {}
        settings = source.stream_settings | corpus
        recipe = generate_recipe_yaml(summary, settings, request.teacher, output.store)
        output.recipe_file.write_bytes(recipe.encode())
    return summary.to_record() | {
        "out": str(output.store),
        "report": str(output.report_file),
        "dropped_rows": str(output.dropped_rows_file),
        "recipe": str(output.recipe_file) if summary.languages else None,
    }
