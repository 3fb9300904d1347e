"""Process-wide test configuration, and the fixtures that several directories share."""

import gc
import os
import shutil
import signal

import pytest
from huggingface_hub import constants

from tests.support.hub import StandInHub
from tests.support.s3 import s3 as s3
from triveni.jobs.cli.console import configure_console
from triveni.pipeline.hub import get_hub_client

pytest_plugins = ["tests.support.unit_mode"]


def pytest_addoption(parser):
    parser.addoption("--kills", type=int, default=4, help="kill count of the chaos test")
    parser.addoption("--label-kills", type=int, default=2, help="kill count of `label`'s test")
    parser.addoption("--label-nodes", type=int, default=1, help="node count of `label`'s test")
    parser.addoption("--full-warm", action="store_true", help="train full_warm on mock corpora")
    parser.addoption("--ray-serve", action="store_true", help="run the Ray Serve test")


def pytest_configure():
    os.environ["RAY_ENABLE_AUTO_CONNECT"] = "0"
    # Tests run in parallel, so keep Ray's workers at normal priority and disable OpenMP spin-waits.
    os.environ.update(RAY_worker_niceness="0", OMP_WAIT_POLICY="PASSIVE")
    # torch's compiler would start a pool of processes, and build a probe of each instruction set.
    os.environ.update(TORCHINDUCTOR_COMPILE_THREADS="1", TORCHINDUCTOR_VEC_ISA_OK="1")
    if not shutil.which("nvidia-smi"):  # Triton reads this when it is imported.
        os.environ["TRITON_INTERPRET"] = "1"
    configure_console()
    gc.set_threshold(50_000)
    # Hundreds of processes import the package, and each would compile it again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    # A shell's background job ignores SIGINT, and so would the processes that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    """Schedule the slowest files first, so that the xdist workers finish at the same time."""
    slowest = ["chaos", "full_warm", "hindi", "run", "resume", "runbook", "scaling", "evaluate"]
    ranks = {f"test_{name}": rank for rank, name in enumerate([*slowest, "trainer", "tower"])}
    items.sort(key=lambda item: ranks.get(item.path.stem, len(ranks)))


@pytest.fixture(scope="session", autouse=True)
def isolate_tower_cache(tmp_path_factory):
    os.environ["TRIVENI_TOWER_CACHE"] = str(tmp_path_factory.mktemp("towers"))


@pytest.fixture
def hub(monkeypatch):
    """A mock Hub server, used by this process and its children without the user's token."""
    with StandInHub() as hub:
        for name, value in hub.env.items():
            monkeypatch.setenv(name, value)
        for name in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_HUB_OFFLINE"):
            monkeypatch.delenv(name, raising=False)
        # huggingface_hub read its environment when it was imported.
        settings = {name: hub.env[name] for name in ("HF_HUB_CACHE", "HF_TOKEN_PATH")} | {
            "ENDPOINT": hub.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": hub.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_DISABLE_XET": True,
            "HF_HUB_OFFLINE": False,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        yield hub
    get_hub_client.cache_clear()


@pytest.fixture
def no_trailing_silence(monkeypatch):
    """For a model that has memorized a few clips, and whose output on silence is arbitrary."""
    monkeypatch.setattr("triveni.model.inference.recogniser.TRAILING_SILENCE_SAMPLES", 0)
