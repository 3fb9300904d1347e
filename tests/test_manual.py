"""The manual's commands, recipes, Python examples and links work, and its reference is current.

A command that needs Ray, a GPU, an audio device or the network is parsed, and its recipe is loaded.
The other commands are also executed, on a tiny run. test_wheel.py executes `import`, `train` and
`transcribe` in sequence.
"""

import argparse
import ast
import collections
import contextlib
import dataclasses
import functools
import inspect
import os
import re
import runpy
import shlex
import shutil
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from unittest import mock
from urllib.parse import unquote, urlsplit

import pytest
import typer
import yaml

import triveni
from docs.generate_reference import describe_key, find_sections, render_pages
from tests.support.local_loader import prepare_test_loader
from tests.support.manual import (
    MANUAL_PAGES,
    SHELL_LANGUAGES,
    extract_code_blocks,
    extract_commands,
    parse_markdown_tokens,
    write_call_recordings,
)
from tests.support.models import synthesize_speech
from tests.support.processes import REPOSITORY_ROOT
from tests.support.shards import write_stream
from tests.support.untrained_run import create_untrained_run
from triveni.jobs import api
from triveni.jobs.cli import app
from triveni.jobs.config.built_ins import BUILT_IN_RECIPE_PATHS
from triveni.jobs.config.recipe import Recipe
from triveni.jobs.config.recipe_files import load_recipe
from triveni.jobs.lm.build import build_and_install_language_model
from triveni.jobs.run_directory.layout import RunDirectory
from triveni.jobs.transcribe.inputs import MEDIA_SUFFIXES
from triveni.pipeline.audio import encode_flac

ROOT_COMMAND = typer.main.get_command(app)
EXECUTED_COMMANDS = {"copy", "export", "import", "lm", "report", "score", "status", "steer"}
EXECUTED_COMMANDS |= {"align", "transcribe", "verify"}
MANIFEST_BY_SUFFIX = {
    ".csv": "id,text\na,घर",
    ".tsv": "id\ttext\na\tघर",
    ".jsonl": '{"id": "a", "text": "घर"}',
}


def get_page_name(page):
    return str(page.relative_to(REPOSITORY_ROOT))


@functools.cache
def make_flac_bytes():
    return encode_flac(synthesize_speech(1))


def write_audio_file(name):
    """Write audio at the basename of `name`, which is a directory if it has no suffix."""
    path = Path(Path(name).name)
    file = path if path.suffix else path / "talk.flac"
    file.parent.mkdir(exist_ok=True)
    file.write_bytes(make_flac_bytes())
    return str(path)


def write_text_file(name):
    """Write a manifest or a text file, according to the suffix, at the basename of `name`."""
    path = Path(Path(name).name)
    path.write_text(MANIFEST_BY_SUFFIX.get(path.suffix, "a घर चलो"))
    return path


def make_temporary_directory():
    return Path(tempfile.mkdtemp(dir=Path.cwd()))


@contextlib.contextmanager
def redirect_stdin(path):
    """Redirect both descriptor 0, which FFmpeg reads, and `sys.stdin`."""
    original_descriptor = os.dup(0)
    with Path(path).open() as source, pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "stdin", source)
        os.dup2(source.fileno(), 0)
        try:
            yield
        finally:
            os.dup2(original_descriptor, 0)
            os.close(original_descriptor)


class ExampleRunner:
    """Runs the code blocks of one page in order, in the working directory."""

    def __init__(self, run_directory):
        self.run_directory = run_directory
        self.recipe_text = "extends: smoke"
        """The page's latest YAML block, which replaces any recipe file that a command names."""
        self.namespace = {name: getattr(triveni, name) for name in triveni.__all__}

    def run_block(self, language, text):
        if language == "yaml":
            has_parent = "extends" in yaml.safe_load(text)
            self.recipe_text = text if has_parent else f"extends: smoke\n{text}"
            self.validate_recipe("example.yaml")
        elif language == "python":
            self.run_python(text)
        elif language in SHELL_LANGUAGES:
            for argv in extract_commands(text):
                print("$", shlex.join(argv))
                if argv[0] == "triveni":
                    self.run_command(argv[1:])
                else:
                    parse_module_arguments(*argv[2:])

    def validate_recipe(self, name, overrides=()):
        if name not in BUILT_IN_RECIPE_PATHS:
            assert name.endswith((".yaml", ".yml")), f"{name} is not a built-in recipe"
            Path(name := "example.yaml").write_text(self.recipe_text)
        replay = f"warm_start.replay={self.run_directory}"
        load_recipe(name, [re.sub("warm_start.replay=runs/.*", replay, each) for each in overrides])

    def validate_train_call(self, *arguments, **options):
        """Replace `triveni.train`, which needs Ray and which tests/jobs/test_api.py executes."""
        call = inspect.signature(api.train).bind(*arguments, **options).arguments
        overrides = api.format_overrides(call.get("overrides", ()))
        if isinstance(call["recipe"], str):
            self.validate_recipe(call["recipe"], overrides)
        else:
            load_recipe(call["recipe"], overrides)
        if callback := call.get("callback"):
            callback({"train/loss": 1.0, "dev_cer/mean": 50.0}, 1)
        scores = collections.defaultdict(lambda: {"cer": 0.0, "wer": 0.0})
        result = api.collect_result(RunDirectory.from_location(self.run_directory), [])
        return dataclasses.replace(result, scores=scores)

    def run_python(self, text):
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Constant) and str(node.value).endswith(
                tuple(f".{suffix}" for suffix in MEDIA_SUFFIXES)
            ):
                text = text.replace(node.value, write_audio_file(node.value))
        load_run = functools.partial(triveni.Recogniser.load, self.run_directory)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(triveni.Recogniser, "load", lambda _, **options: load_run(**options))
            patch.setattr(triveni, "train", self.validate_train_call)
            for tracker in ("mlflow", "wandb"):
                patch.setitem(sys.modules, tracker, mock.MagicMock())
            exec(text, self.namespace)

    def run_command(self, argv):
        name, *arguments = argv
        if "--help" in argv:
            assert ROOT_COMMAND.main(argv, standalone_mode=False) == 0
            return
        context = ROOT_COMMAND.commands[name].make_context(name, arguments)
        # Keys are the names on the command line, which may differ from the function's parameters.
        parameter_names = {max(p.opts, key=len).lstrip("-"): p.name for p in context.command.params}
        values = {key: context.params[parameter] for key, parameter in parameter_names.items()}
        if "overrides" in values:
            for variant in ",".join(values.get("variant") or ()).split(","):
                variant_overrides = [f"model.variant={variant}"] if variant else []
                overrides = [*(values["overrides"] or ()), *variant_overrides]
                self.validate_recipe(values["recipe"], overrides)
        needs_live_source = values.get("live") and list(values["files"]) != ["-"]
        if name in EXECUTED_COMMANDS and not (needs_live_source or values.get("push")):
            values |= {key: self.substitute_value(key, v) for key, v in values.items() if v}
            if name == "steer":
                values["run"] = create_prepared_run(values["factors"] or ())
            context.params |= {parameter_names[key]: value for key, value in values.items()}
            with redirect_stdin(write_audio_file("piped.flac")):
                context.command.invoke(context)

    def substitute_value(self, parameter, value):
        """Return the test's own path in place of the example's `value` of `parameter`."""
        match parameter:
            case "run" | "model" | "path" | "after":
                return self.run_directory
            case "runs":
                copies = [make_temporary_directory() / "run" for _ in value]
                return [str(shutil.copytree(self.run_directory, copy)) for copy in copies]
            case "out" | "output-dir" | "destination":
                return type(value)(make_temporary_directory())
            case "files":
                return [name if name == "-" else write_audio_file(name) for name in value]
            case "audio":
                return write_audio_file(value)
            case "transcript":  # A directory has the transcript of its recording.
                path = Path(value) if Path(value).suffix else Path(value, "talk.txt")
                path.parent.mkdir(exist_ok=True)
                path.write_text("क")
                return Path(value)
            case "references":
                return write_text_file(value)
            case "hypotheses" | "text":
                return [*map(write_text_file, value)]
            case "source":
                write_call_recordings(directory := make_temporary_directory())
                return directory
            case "watch" | "tower" | "device" | "audio-folder":
                return None
        return value


def create_prepared_run(factors):
    """Create a run that has finished prep, with a stream for each `NAME=FACTOR` in `factors`."""
    directory = make_temporary_directory()
    stream = write_stream(directory, "talk", range(4), shard_count=1)
    steered_streams = [stream | {"name": factor.partition("=")[0]} for factor in factors]
    prepare_test_loader(directory, [stream, *steered_streams])
    return str(directory / "run")


def parse_module_arguments(module, *arguments):
    """Run `python -m module` until it has parsed `arguments`."""
    assert find_spec(module), module

    def parse_and_exit(parser):
        assert not parser.parse_known_args(arguments)[1]
        sys.exit("parsed")

    if arguments:
        with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit, match="parsed"):
            patch.setattr(argparse.ArgumentParser, "parse_args", parse_and_exit)
            runpy.run_module(module, run_name="__main__")


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    """A run whose model emits a word for any speech, and has a language model."""
    path = create_untrained_run(tmp_path_factory.mktemp("manual"), emits_hindi=True).store.url
    build_and_install_language_model(
        path, [], triveni.Compute(device="cpu", precision="float32"), None
    )
    return path


@pytest.mark.slow
@pytest.mark.parametrize("page", [*filter(extract_code_blocks, MANUAL_PAGES)], ids=get_page_name)
def test_page_examples_run(page, run_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = ExampleRunner(str(shutil.copytree(run_directory, tmp_path / "run")))
    for language, text in extract_code_blocks(page):
        assert language or not re.search("^(triveni|python) ", text, re.M), "Mark the block as sh."
        runner.run_block(language, text)


@functools.cache
def get_heading_anchors(page):
    """Return the anchors that GitHub generates for the headings of `page`."""
    tokens = parse_markdown_tokens(page)
    titles = (tokens[i + 1].content for i, t in enumerate(tokens) if t.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link_between_pages_resolves():
    links = [
        (page, urlsplit(unquote(url)))
        for page in [
            *MANUAL_PAGES,
            REPOSITORY_ROOT / "CHANGELOG.md",
            REPOSITORY_ROOT / "cluster/README.md",
        ]
        for token in parse_markdown_tokens(page)
        for child in token.children or ()
        if (url := child.attrs.get("href") or child.attrs.get("src"))
    ]

    def is_valid(page, link):
        path = page.parent / link.path if link.path else page
        return path.exists() and (not link.fragment or link.fragment in get_heading_anchors(path))

    local_links = [(page, link) for page, link in links if not link.scheme]
    broken_links = [
        f"{get_page_name(page)}: {link.geturl()}"
        for page, link in local_links
        if not is_valid(page, link)
    ]
    assert local_links and not broken_links


def test_every_source_path_in_the_manual_exists():
    pattern = r"\b(?:cluster|docs|jobs|model|pipeline|tests)/[\w/]*(?:/|\.py|\.yaml)(?=[` ])"
    paths = {path for page in MANUAL_PAGES for path in re.findall(pattern, page.read_text())}
    assert paths and not [path for path in paths if not (REPOSITORY_ROOT / path).exists()]


def test_generated_reference_is_current():
    for path, expected_text in render_pages().items():
        assert path.read_text() == expected_text, f"{path.name} is stale. Run `make reference`."


def test_every_recipe_key_has_a_description():
    undocumented_keys = [
        f"{section}.{field.name}".lstrip(".")
        for cls, section in find_sections(Recipe)
        for field in dataclasses.fields(cls)
        if not describe_key(cls, field.name)
    ]
    assert not undocumented_keys, "Add an attribute docstring to each of these fields."
