"""An OAuth token that a node cannot refresh is rejected before the run starts."""

from pathlib import Path

import pytest
from huggingface_hub import constants

from triveni.errors import InputError
from triveni.jobs.config.recipe_files import load_recipe
from triveni.jobs.runtime import node_checks
from triveni.pipeline.hub import HubClient, HubLocation
from triveni.storage.store import Store

OAUTH_TOKEN = "hf_oauth_stand_in"


@pytest.fixture
def stored_tokens_file(hub, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_STORED_TOKENS_PATH", str(tmp_path / "stored_tokens"))
    return tmp_path / "stored_tokens"


@pytest.mark.parametrize(
    ("token", "is_stored", "is_in_environment", "files", "is_rejected"),
    [
        (OAUTH_TOKEN, False, False, "hf://datasets/org/repo", True),
        (OAUTH_TOKEN, True, True, "hf://datasets/org/repo", True),
        (OAUTH_TOKEN, True, False, "hf://datasets/org/repo", False),
        (OAUTH_TOKEN, False, False, "/data", False),
        ("hf_read_token", False, False, "hf://datasets/org/repo", False),
    ],
)
def test_node_check_rejects_a_copied_oauth_token(
    tmp_path,
    monkeypatch,
    stored_tokens_file,
    token,
    is_stored,
    is_in_environment,
    files,
    is_rejected,
):
    Path(constants.HF_TOKEN_PATH).write_text(token)
    if is_stored:
        fields = f"hf_token = {token}\nrefresh_token = other\nexpires_at = {2**40}"
        stored_tokens_file.write_text(f"[oauth-me]\n{fields}\n")
    if is_in_environment:
        monkeypatch.setenv("HF_TOKEN", token)
    streams = f"streams=[{{name: a, language: en, files: '{files}'}}]"
    recipe = load_recipe("smoke", [f"host.cache_dir={tmp_path}", streams])
    report = node_checks._inspect_local_node("here", {}, recipe, [], Store(str(tmp_path)), False)
    problems = "\n".join(node_checks.find_node_problems([report], recipe))
    assert ("OAuth token" in problems) == is_rejected
    assert token not in problems


def test_401_reports_an_expired_oauth_token(hub, stored_tokens_file, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", OAUTH_TOKEN)
    hub.inject_fault(401, request_kind="api")
    with pytest.raises(InputError, match=r"OAuth token has probably expired\. Create a read token"):
        HubClient().pin_revision(HubLocation("org/repo", "main", ""))
