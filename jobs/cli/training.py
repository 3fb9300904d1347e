"""The `train`, `plan`, `status` and `steer` commands."""

import time
from typing import Annotated, Literal

import typer
from rich.console import Console

from triveni.jobs.cli.options import (
    DeviceOption,
    JsonOption,
    OverridesArgument,
    PrecisionOption,
    RecipeArgument,
    RunArgument,
    add_host_overrides,
    print_json,
)

WATCH_INTERVAL_S = 10

app = typer.Typer()

RunOption = Annotated[str | None, typer.Option(help="The run directory. Default: runs/RECIPE.")]
InitFromOption = Annotated[
    str | None, typer.Option(help="The run, checkpoint, package or Hub id to fine-tune.")
]
ForceNewRunOption = Annotated[
    bool, typer.Option("--force-new-run", help="Move the run to RUN/earlier and start a new one.")
]
Stage = Literal["prep", "train", "export", "evaluate", "report"]


@app.command("train")
def train_model(
    recipe: RecipeArgument,
    overrides: OverridesArgument = None,
    run: RunOption = None,
    init_from: InitFromOption = None,
    stop_after: Annotated[int | None, typer.Option(min=0, help="Stop after this step.")] = None,
    stage: Annotated[Stage | None, typer.Option(help="Run only this stage.")] = None,
    force_new_run: ForceNewRunOption = False,
    device: DeviceOption = None,
    precision: PrecisionOption = None,
    as_json: JsonOption = False,
) -> None:
    """Prepare, train, export, evaluate and report. Run the same command again to resume."""
    from triveni.jobs.run_directory.request import open_requested_job

    overrides = add_host_overrides(overrides, device, precision)
    with open_requested_job(
        recipe, overrides, run, init_from, is_new=force_new_run, stage=stage
    ) as job:
        from triveni.jobs.cli.score_output import print_scores
        from triveni.jobs.stages import runner

        scores = runner.run_remaining_stages(job, stop_after, stage)
    if as_json:
        for score in scores:
            print_json(score)
    elif scores:
        print_scores(job.runs[-1].recipe, scores)


@app.command("plan")
def plan_training(
    recipe: RecipeArgument,
    overrides: OverridesArgument = None,
    run: RunOption = None,
    init_from: InitFromOption = None,
    load_seconds: Annotated[
        float, typer.Option(min=0, help="Minimum duration of the loader test.")
    ] = 20,
    gpu_speed: Annotated[
        int, typer.Option(min=1, help="Expected throughput of one GPU, in frames/s.")
    ] = 35_000,
    force_new_run: ForceNewRunOption = False,
    as_json: JsonOption = False,
) -> None:
    """Check the nodes, run prep and load-test the loader, without a GPU. train reuses the prep."""
    from triveni.jobs.run_directory.request import open_requested_job

    with open_requested_job(recipe, overrides or [], run, init_from, is_new=force_new_run) as job:
        from triveni.jobs.cli.run_plan_output import print_run_plan
        from triveni.jobs.stages import runner

        for plan in runner.plan_runs(job, load_seconds, gpu_speed):
            if as_json:
                for record in plan.to_records():
                    print_json(record)
            else:
                print_run_plan(plan, Console())


@app.command("status")
def show_status(
    run: RunArgument,
    watch: Annotated[bool, typer.Option("--watch", help="Refresh until the run ends.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Show a run's stage, step, throughput, remaining time, dev CER and bottleneck."""
    from triveni.jobs.cli.status_output import format_status_lines
    from triveni.jobs.run_directory.layout import RunDirectory
    from triveni.jobs.run_directory.status import read_status

    run_directory, console = RunDirectory.from_location(run), Console()
    while True:
        status = read_status(run_directory)
        if as_json:
            print_json(status.to_record())
        else:
            if watch:
                console.clear()
            print(*format_status_lines(status), sep="\n", flush=True)
        if not watch or status.state == "done":
            return
        time.sleep(WATCH_INTERVAL_S)


@app.command("steer")
def steer_mixture(
    run: RunArgument,
    factors: Annotated[
        list[str] | None, typer.Argument(help="STREAM=FACTOR, such as kathbath/ml=0. Omit to list.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Scale the sampling weights of streams. A factor of 0 disables a stream, and 1 restores it."""
    from triveni.jobs.run_directory.layout import RunDirectory
    from triveni.jobs.run_directory.steer import steer_run

    for record in steer_run(RunDirectory.from_location(run), factors or []):
        if as_json:
            print_json(record)
        else:
            start = f"from step {record['step']}" if record["step"] else "from the next window"
            print("{stream}: x{factor:g} {0}, {share:.2%} of rows".format(start, **record))
