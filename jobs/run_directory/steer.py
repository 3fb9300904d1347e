"""`triveni steer`: store a mixture change request in the run directory, without a cluster."""

import logging
import math
from collections.abc import Sequence
from typing import Any

from triveni.errors import InputError, format_suggestion
from triveni.jobs.run_directory.layout import RunDirectory
from triveni.jobs.run_directory.loader import open_loader
from triveni.pipeline.loader.steering import apply_steering_factors

logger = logging.getLogger(__name__)

MAX_STEERING_FACTOR = 1e6


def steer_run(
    run_directory: RunDirectory, factor_assignments: Sequence[str]
) -> list[dict[str, Any]]:
    """Submit `stream=factor` assignments, and return one record per steered stream.

    A record has the stream's factor, its resulting share, and the step from which the factor
    applies, which is None until the run has processed the request.
    """
    if not (recipe := run_directory.read_prepared_recipe()):
        raise InputError(
            f"{run_directory.store} is not a prepared run. Use `triveni plan` or `train` first."
        )
    specs = open_loader(recipe, run_directory).compute_stream_specs()
    probabilities = {name: spec.probability for name, spec in specs.items()}
    requested = dict(_parse_factor_assignment(text, probabilities) for text in factor_assignments)
    factors = run_directory.steering.read_requested_factors() | requested
    shares = apply_steering_factors(probabilities, factors)
    if requested:
        if run_directory.is_exported:
            raise InputError(
                f"{run_directory.store} has finished. Start a new run with --init-from."
            )
        if run_directory.is_training_pilot:
            pilot_store = run_directory.pilot.store
            logger.info(f"This steers the run after the pilot. The pilot is {pilot_store}.")
        run_directory.steering.submit_request(requested)
    steps = run_directory.steering.read_effective_steps()
    return [
        {"stream": name, "factor": factor, "share": shares[name], "step": steps[name]}
        for name, factor in factors.items()
        if name in shares
    ]


def _parse_factor_assignment(assignment: str, probabilities: dict[str, float]) -> tuple[str, float]:
    name, _, text = assignment.partition("=")
    if name not in probabilities:
        hint = format_suggestion(name, probabilities)
        raise InputError(f"The run has no stream {name!r}. {hint}")
    try:
        factor = float(text)
    except ValueError:
        factor = math.nan
    if not 0 <= factor <= MAX_STEERING_FACTOR:
        raise InputError(f"{assignment!r} needs a factor from 0 to 1e6, as in {name}=0.5.")
    if factor and not probabilities[name]:
        raise InputError(f"{name} has no usable row or no weight, so no factor can enable it.")
    return name, factor
