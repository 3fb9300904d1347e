"""The manual's code blocks, the commands in them, and the input files of its examples."""

import itertools
import shlex
from pathlib import Path
from string import Template

from markdown_it import MarkdownIt

from tests.support.corpora.clips import encode_samples
from tests.support.processes import REPOSITORY_ROOT
from tests.support.shards import TEXTS_BY_LANGUAGE, make_numbered_clip

MANUAL_PAGES = [
    REPOSITORY_ROOT / "README.md",
    REPOSITORY_ROOT / "CONTRIBUTING.md",
    *sorted(REPOSITORY_ROOT.glob("docs/**/*.md")),
    *sorted(REPOSITORY_ROOT.glob("runbooks/*.md")),
]
SHELL_LANGUAGES = ("sh", "bash", "shell")
SHELL_VARIABLES = {"RECIPE": "full_warm", "RUN": "s3://bucket/runs/full"}


def parse_markdown_tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def extract_code_blocks(page):
    """Return the language and the text of each fenced block in `page`."""
    return [
        (token.info.strip(), token.content)
        for token in parse_markdown_tokens(page)
        if token.type == "fence"
    ]


def extract_commands(script):
    """Yield the argv of each `triveni` or `python -m` command in a shell script.

    `ray job submit` is replaced by its entrypoint, and a job script by its command.
    """
    for line in Template(script.replace("\\\n", "")).safe_substitute(SHELL_VARIABLES).splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        for _, group in itertools.groupby(lexer, lambda word: word in ("|", "&&", ";", "&")):
            words = itertools.dropwhile(lambda word: "=" in word, group)  # Skip NAME=value.
            words = [*itertools.takewhile(lambda word: word not in ("<", ">", ">>"), words)]
            if words[:3] == ["ray", "job", "submit"]:
                words = words[words.index("--") + 1 :]
            match words:
                case ["python", "jobs/label.py", *rest]:
                    yield ["triveni", "label", *rest]
                case ["python", job, *rest] if job.startswith("jobs/"):
                    assert (REPOSITORY_ROOT / job).is_file(), job
                    yield ["triveni", "train", Path(job).stem, *rest]
                case ["triveni", *_] | ["python", "-m", *_]:
                    yield words


def write_call_recordings(directory):
    """Write 30 MP3 files and their Hindi manifest, `metadata.csv`, to `directory`."""
    directory.mkdir(parents=True, exist_ok=True)
    lines = ["file_name,text,speaker"]
    for number in range(1, 31):
        (directory / f"{number:04}.mp3").write_bytes(
            encode_samples(make_numbered_clip(number, 1), "mp3")
        )
        lines.append(f"{number:04}.mp3,{TEXTS_BY_LANGUAGE['hi'][number % 3]},s{number % 6}")
    (directory / "metadata.csv").write_text("\n".join(lines))
