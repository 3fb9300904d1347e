"""Check that every node of the cluster has the packages, storage and access that a run needs."""

import contextlib
import importlib.metadata
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import ray
from huggingface_hub import get_token
from ray.exceptions import NodeDiedError, RayError, TaskUnschedulableError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from triveni.errors import InputError
from triveni.jobs.config.recipe import HostSettings, Recipe
from triveni.jobs.runtime.cluster import list_alive_nodes
from triveni.jobs.runtime.resources import uses_gpu
from triveni.jobs.runtime.tower_download import download_tower_file
from triveni.jobs.runtime.waiting import Waiter
from triveni.model.decoding.language_model import import_kenlm
from triveni.pipeline.audio import codecs
from triveni.pipeline.batch import FRAME_RATE, SAMPLE_RATE
from triveni.pipeline.hub.token import ACCESS_TOKEN_REMEDY, has_expiring_token
from triveni.storage.store import Store

DATA_PIPELINE_PACKAGES = (
    "av",
    "miniaudio",
    "numpy",
    "pyarrow",
    "sentencepiece",
    "soundfile",
    "soxr",
)
DRIVER_PACKAGES = ("jinja2", "matplotlib", "rapidfuzz", "tensorboard")
MODEL_PACKAGES = ("nvidia-ml-py", "rapidfuzz", "safetensors", "torch", "torchaudio")
SHUFFLE_WINDOWS_IN_MEMORY = 2.5
"""The current window, the next one, and the blocks that overlap their boundaries."""


@dataclass(frozen=True, kw_only=True)
class NodeReport:
    """The result of inspecting one node. `versions` is empty if the inspection task failed."""

    name: str
    object_store_bytes: float = 0
    versions: dict[str, str]
    has_token: bool = False
    has_expiring_token: bool = False
    cache_capacity_bytes: int = 0
    problems: list[str]
    can_run_tasks: bool = False
    """Whether the node can write to the run directory and to the cache."""


def inspect_nodes(recipes: Sequence[Recipe], run_store: Store, waiter: Waiter) -> list[NodeReport]:
    """Run an inspection task on every live node. `recipes` are in training order."""
    on_gpu = uses_gpu(recipes[-1].host)
    codec_names = [name for recipe in recipes for name in recipe.augment.enabled_codecs]
    marker_directory, task = run_store / "nodes", ray.remote(num_cpus=0)(_inspect_local_node)
    marker_directory.remove_path()
    (marker_directory / "driver").write_bytes(b"")
    pending: dict[str, Any] = {}
    for node in list_alive_nodes():
        name = f"{node['NodeManagerHostname']} ({node['NodeID'][:8]})"
        strategy = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        can_train = bool(node["Resources"].get("GPU" if on_gpu else "CPU"))
        pending[name] = task.options(scheduling_strategy=strategy).remote(
            name, node["Resources"], recipes[-1], codec_names, marker_directory, can_train
        )
    reports = []
    for name, report_ref in pending.items():
        try:
            reports.append(waiter.get_result(report_ref))
        except (NodeDiedError, TaskUnschedulableError):
            pass  # The node left the cluster after it was listed.
        except RayError as error:
            cause = str(error).strip().splitlines()[-1]
            problem = f"it cannot run Triveni ({cause}). Install the same packages on every node."
            reports.append(NodeReport(name=name, versions={}, problems=[problem]))
    marker_directory.remove_path()
    return reports


def find_missing_dependencies(recipe: Recipe) -> list[str]:
    """Check the model's dependencies on the driver's node if no GPU node has joined yet."""
    if uses_gpu(recipe.host) and "GPU" not in ray.cluster_resources():
        return [f"The driver's node: {problem}" for problem in _find_model_problems(recipe)]
    return []


def find_node_problems(reports: Sequence[NodeReport], recipe: Recipe) -> list[str]:
    """Return one message per problem in `reports`, or per mismatch between the nodes."""
    sources = (*recipe.streams, *recipe.eval)
    uses_hub = any(pattern.startswith("hf://") for s in sources for pattern in s.patterns)
    needs_token = uses_hub and any(report.has_token for report in reports)
    driver_versions = get_package_versions(DATA_PIPELINE_PACKAGES)
    lines = [f"The driver's node: {problem}" for problem in _find_missing_packages(DRIVER_PACKAGES)]
    for report in reports:
        problems = list(report.problems)
        if report.versions:
            problems += [
                f"it has {name} {report.versions[name]} and the driver has {version}, which could "
                "change the batches. Install the same version on every node."
                for name, version in driver_versions.items()
                if report.versions[name] != version
            ]
            if needs_token and not report.has_token:
                problems.append("it has no Hub token, unlike other nodes. Set HF_TOKEN on it.")
            if uses_hub and report.has_expiring_token:
                problems.append(
                    f"its OAuth token cannot be refreshed and will expire. {ACCESS_TOKEN_REMEDY}"
                )
        lines += [f"Node {report.name}: {problem}" for problem in problems]

    if all(report.versions for report in reports):
        store_bytes = sum(report.object_store_bytes for report in reports)
        lines += _find_object_store_problems(store_bytes, recipe)
    return lines


def _find_object_store_problems(store_bytes: float, recipe: Recipe) -> list[str]:
    step_seconds = recipe.train.packs_per_step * recipe.data.pack_frames / FRAME_RATE
    buffer_seconds = SHUFFLE_WINDOWS_IN_MEMORY * recipe.data.shuffle_seconds
    requirements = [
        ("the shuffle buffer", buffer_seconds, "data.shuffle_seconds"),
        ("one batch", step_seconds, "train.packs_per_step"),
    ]
    return [
        f"Ray has {store_bytes / 1e9:.2f} GB of shared memory, and {consumer} needs "
        f"{required_bytes / 1e9:.2f} GB. Enlarge /dev/shm, or lower {setting}."
        for consumer, seconds, setting in requirements
        if (required_bytes := seconds * SAMPLE_RATE * 2) > store_bytes
    ]


def find_disk_space_problems(
    reports: Sequence[NodeReport], host: HostSettings, hub_bytes: float
) -> list[str]:
    """Return one message per node whose disk cannot hold the cache of `hub_bytes` of downloads."""
    required_bytes = min(host.cache_gb * 1e9, hub_bytes)
    return [
        f"Node {report.name}: the cache will grow to {required_bytes / 1e9:.1f} GB, and "
        f"{host.cache_dir} has space for {report.cache_capacity_bytes / 1e9:.1f} GB. Lower "
        "host.cache_gb, or set host.cache_dir to a larger disk."
        for report in reports
        if report.cache_capacity_bytes < required_bytes
    ]


def _inspect_local_node(
    name: str,
    resources: dict[str, float],
    recipe: Recipe,
    codec_names: list[str],
    marker_directory: Store,
    can_train: bool,
) -> NodeReport:
    fatal_problems, capacity_bytes = [], 0
    try:
        if not (marker_directory / "driver").exists():
            raise FileNotFoundError("a file that the driver wrote is not visible")
        (marker_directory / name).write_bytes(b"")
    except OSError as error:
        fatal_problems.append(
            f"it cannot write the run directory ({error}). Use a path that all nodes share."
        )
    try:
        capacity_bytes = recipe.host.open_cache().measure_capacity_bytes()
    except OSError as error:
        fatal_problems.append(f"it cannot use the cache ({error}). Change host.cache_dir.")

    problems = codecs.find_codec_errors(codec_names)
    if can_train:
        problems += _find_missing_packages(MODEL_PACKAGES) + _find_model_problems(recipe)
    store_bytes = resources.get("object_store_memory", 0)
    with contextlib.suppress(FileNotFoundError):  # Beyond /dev/shm, Ray's store uses the disk.
        store_bytes = min(store_bytes, shutil.disk_usage("/dev/shm").total)
    return NodeReport(
        name=name,
        object_store_bytes=store_bytes,
        versions=get_package_versions(DATA_PIPELINE_PACKAGES),
        has_token=get_token() is not None,
        has_expiring_token=has_expiring_token(),
        cache_capacity_bytes=capacity_bytes,
        problems=fatal_problems + problems,
        can_run_tasks=not fatal_problems,
    )


def _find_model_problems(recipe: Recipe) -> list[str]:
    """Check what `recipe` needs on a node that runs the model: the tower, and possibly KenLM."""
    tower, problems = recipe.model.tower, []
    try:
        if not tower.is_random and not download_tower_file(tower, "config.json").exists():
            problems = [f"{tower.name} has no config.json. It needs the EmbeddingGemma 2 files."]
    except InputError as error:
        problems = [str(error)]
    try:
        if recipe.language_model:
            import_kenlm()
    except InputError as error:
        problems.append(f"{error} Or set language_model=false.")
    return problems


def _find_missing_packages(packages: Sequence[str]) -> list[str]:
    versions = get_package_versions(packages)
    missing = (name for name in packages if versions[name] == "none")
    return [f"{name} is not installed. Install it with pip." for name in missing]


def get_package_versions(packages: Sequence[str]) -> dict[str, str]:
    """Map each distribution name to its installed version, or to "none"."""
    versions = dict.fromkeys(packages, "none")
    for name in packages:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions
