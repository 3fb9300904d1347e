"""An append-only log of changes to a running job's mixture.

Any process may submit a request. Only the planner assigns a request to a window, and it stores the
assignment before sampling that window, so a resume samples the same rows.
"""

import math
import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass

from triveni.errors import InputError
from triveni.storage.store import MalformedFileError, Store, check_format_version

STEERING_FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class MixtureChange:
    """A request that the planner has assigned to a shuffle window."""

    format: int = STEERING_FORMAT_VERSION
    request: str
    factors: dict[str, float]
    """The multiplier of each named stream's sampling probability."""
    window: int
    step: int
    """The first step that is sampled entirely with these factors."""


@dataclass(frozen=True)
class SteeringLog:
    """The `requests` and `applied` directories under `store`."""

    store: Store

    def submit_request(self, factors: Mapping[str, float]) -> None:
        """Request that each named stream's probability be multiplied by its factor."""
        index = len(self._list_records("requests"))  # Orders requests despite clock skew.
        name = f"{index:06d}-{time.time_ns()}-{uuid.uuid4().hex[:8]}.json"
        record = {"format": STEERING_FORMAT_VERSION, "factors": dict(factors)}
        (self.store / "requests" / name).write_json(record)

    def read_requested_factors(self) -> dict[str, float]:
        """Return the factors that result from applying every request."""
        requests = map(self._read_factors, self._list_records("requests"))
        return {stream: factor for factors in requests for stream, factor in factors.items()}

    def read_effective_steps(self) -> dict[str, int | None]:
        """Return the step at which each stream's latest factor takes effect, or None if pending."""
        steps = {change.request: change.step for change in self.read_applied_changes()}
        return {
            stream: steps.get(name)
            for name in self._list_records("requests")
            for stream in self._read_factors(name)
        }

    def read_applied_changes(self) -> list[MixtureChange]:
        """Return the applied changes, oldest first."""
        return [self._read_change(name) for name in self._list_records("applied")]

    def apply_pending_requests(
        self, changes: list[MixtureChange], window: int, step: int
    ) -> list[MixtureChange]:
        """Assign new requests to a window that no trained step has used, and return all changes."""
        changes = list(changes)
        if changes and changes[-1].window > window:  # A resume has yet to replay these.
            window, step = changes[-1].window, changes[-1].step
        applied = {change.request for change in changes}
        for name in self._list_records("requests"):
            if name not in applied:
                factors = self._read_factors(name)
                change = MixtureChange(request=name, factors=factors, window=window, step=step)
                (self.store / f"applied/{len(changes):06d}.json").write_json(vars(change))
                changes.append(change)
        return changes

    def _list_records(self, directory_name: str) -> list[str]:
        names = (self.store / directory_name).list_children()
        return [name for name in names if name.endswith(".json")]

    def _read_factors(self, request: str) -> dict[str, float]:
        file = self.store / "requests" / request
        factors = file.read_mapping("factors", STEERING_FORMAT_VERSION)
        if not all(isinstance(f, int | float) and 0 <= f < math.inf for f in factors.values()):
            raise MalformedFileError.from_file(file)
        return factors

    def _read_change(self, name: str) -> MixtureChange:
        record = (file := self.store / "applied" / name).read_json()
        check_format_version(file, record["format"], STEERING_FORMAT_VERSION)
        return MixtureChange(**record)


def get_factors_at_window(changes: list[MixtureChange], window: int) -> dict[str, float]:
    """Return each stream's latest factor among the changes that apply to `window`."""
    applied = (change.factors for change in changes if change.window <= window)
    return {stream: factor for factors in applied for stream, factor in factors.items()}


def apply_steering_factors(
    probabilities: Mapping[str, float], factors: Mapping[str, float]
) -> dict[str, float]:
    """Multiply `probabilities` by `factors` and renormalize. Raise `InputError` if all are 0."""
    masses = {name: p * factors.get(name, 1) for name, p in probabilities.items()}
    if not (total := sum(masses.values())):
        raise InputError("This change leaves no stream to sample. Set at least one factor above 0.")
    return {name: mass / total for name, mass in masses.items()}
