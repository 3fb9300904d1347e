"""Generate the reference pages for commands, recipe keys and the Python API: `make reference`.

The pages are committed so that they are readable in the repository. tests/test_manual.py checks
that they are current.
"""

import dataclasses
import functools
import inspect
import json
import types
import typing
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import griffe
import typer

import triveni
from triveni.jobs.cli import app
from triveni.jobs.config.recipe import Recipe
from triveni.model.inference.recogniser import LogProbs
from triveni.model.inference.transcript import Span, Transcript, Word
from triveni.pipeline.text.transcript import clean

OUTPUT_DIRECTORY = Path(__file__).parent / "reference"
HEADER = "<!-- Generated from the source by `make reference`. Do not edit. -->"
RECOGNISER_METHODS = ("load", "transcribe", "transcribe_each", "follow", "log_probs")
YAML_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", Any: "any"}

COMMANDS_INTRODUCTION = """# Commands

Every command also prints its options with `--help`. All commands share the same
[exit statuses](../guides/training.md#exit-status)."""
RECIPE_INTRODUCTION = """# Recipe keys

Defaults are the values before any `extends`. [Write a recipe](../guides/recipes.md) explains
overrides, and three keys that are resolved before validation: `extends`, a source's `split`, and
[`eval_of`](../explanation/speaker-leakage.md#what-is-excluded). Some keys have
[upper limits](limits.md#recipes)."""
API_INTRODUCTION = """# Python API

[Transcribe files and streaming audio](../guides/transcription.md#python) has an example and the
accepted audio types. [Train from Python](../guides/python.md) has examples of `train`.
Names that are not on this page are internal."""


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Format a Markdown table, with each cell's text on one line."""
    lines = [header, ["---"] * len(header), *rows]
    cells = ([" ".join(cell.split()).replace("|", r"\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


@functools.cache
def parse_module(module: types.ModuleType) -> griffe.Module:
    """Parse the source of `module`, because attribute docstrings do not exist at run time."""
    path = Path(inspect.getfile(module))
    return griffe.visit(module.__name__, path, path.read_text(), docstring_parser="google")


def get_definition(value: Any) -> Any:
    """Return the parsed definition of a class or a function."""
    return parse_module(inspect.getmodule(value))[value.__qualname__]


def format_docstring(definition: griffe.Object) -> str:
    """Convert a Google-style docstring to Markdown."""
    blocks = []
    for section in definition.docstring.parse(warnings=False) if definition.docstring else ():
        if isinstance(section.value, str):
            blocks.append(section.value)
        elif isinstance(section.value, list):
            blocks += [f"**{section.kind.value.capitalize()}**", format_items(section.value)]
        else:
            blocks.append(f"**{section.title}:** {section.value.description}")
    return "\n\n".join(blocks)


def format_items(items: Iterable[Any]) -> str:
    """Format the entries of a docstring section, such as `Args` or `Raises`, as a list."""
    lines = []
    for item in items:
        is_exception = isinstance(item, griffe.DocstringRaise)
        label = item.annotation if is_exception else item.name
        lines.append(f"- {f'`{label}`: ' if label else ''}{' '.join(item.description.split())}")
    return "\n".join(lines)


def describe_key(cls: type, name: str) -> str:
    """Return the docstring of a dataclass field, or else the summary of its own settings class."""
    owner = next(base for base in cls.__mro__ if name in inspect.get_annotations(base))
    if description := format_docstring(get_definition(owner)[name]):
        return description
    annotation = typing.get_type_hints(cls)[name]
    if dataclasses.is_dataclass(annotation):
        return format_docstring(get_definition(annotation)).split("\n\n")[0]
    return ""


def get_default(field: dataclasses.Field[Any]) -> Any:
    has_factory = field.default_factory is not dataclasses.MISSING
    return field.default_factory() if has_factory else field.default


def render_commands() -> Iterator[str]:
    """Yield the Markdown blocks of the command reference."""
    commands = typer.main.get_command(app).commands
    yield COMMANDS_INTRODUCTION
    yield format_table(
        ["Command", "Purpose"],
        ([f"[`{name}`](#triveni-{name})", c.help.split("\n\n")[0]] for name, c in commands.items()),
    )
    for name, command in commands.items():
        context = command.context_class(command)
        records = filter(None, (parameter.get_help_record(context) for parameter in command.params))
        usage = " ".join(command.collect_usage_pieces(context))
        yield f"## triveni {name}"
        yield f"```text\nUsage: triveni {name} {usage}\n```"
        yield command.help
        yield format_table(
            ["Argument or option", "Description"],
            ([f"`{flag.replace('|', ',')}`", text.replace("<", "&lt;")] for flag, text in records),
        )


def find_sections(annotation: Any, key: str = "") -> Iterator[tuple[type, str]]:
    """Yield each settings dataclass under `annotation`, with its dotted recipe key."""
    if dataclasses.is_dataclass(annotation):
        yield annotation, key
        for name, child in typing.get_type_hints(annotation).items():
            yield from find_sections(child, f"{key}.{name}".lstrip("."))
    for argument in typing.get_args(annotation):
        yield from find_sections(argument, key)


def format_yaml_type(annotation: Any, links: dict[type, str]) -> str:
    """Describe a Python type in YAML's terms. `links` maps a dataclass to its section's link."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Literal:
        return " or ".join(f"`{value}`" for value in arguments)
    names = [format_yaml_type(argument, links) for argument in arguments if argument is not ...]
    if origin is tuple:
        return f"list of {names[0]}" if ... in arguments else f"[{', '.join(names)}]"
    if origin is dict:
        return f"mapping to {names[1]}"
    if origin in (typing.Union, types.UnionType):
        return " or ".join(names)
    return (YAML_TYPES | {types.NoneType: "null"} | links)[annotation]


def format_yaml_default(field: dataclasses.Field[Any]) -> str:
    default = get_default(field)
    if default is dataclasses.MISSING:
        return "Required"
    return "" if dataclasses.is_dataclass(default) else f"`{json.dumps(default)}`"


def render_recipe_keys() -> Iterator[str]:
    """Yield the Markdown blocks of the recipe reference, with one section per settings class."""
    keys: dict[type, list[str]] = {}
    for cls, key in find_sections(Recipe):
        keys.setdefault(cls, []).append(key)
    links = {cls: f"[{key}](#{key.replace('.', '')})" for cls, (key, *_) in keys.items()}
    yield RECIPE_INTRODUCTION
    for cls, (key, *other_keys) in keys.items():
        fields, annotations = dataclasses.fields(cls), typing.get_type_hints(cls)
        yield f"## {key or 'Top level'}"
        yield format_docstring(get_definition(cls))
        if other_keys:
            yield f"These keys also apply to {', '.join(f'`{other}`' for other in other_keys)}."
        if base := next((base for base in cls.__bases__ if base in keys), None):
            fields = tuple(field for field in fields if field not in dataclasses.fields(base))
            yield f"It also accepts every key of {links[base]}."
        yield format_table(
            ["Key", "Type", "Default", "Description"],
            (
                [
                    f"`{field.name}`",
                    format_yaml_type(annotations[field.name], links),
                    format_yaml_default(field),
                    describe_key(cls, field.name),
                ]
                for field in fields
            ),
        )


def format_signature(function: griffe.Function) -> str:
    """Format one signature per overload, with one parameter per line."""
    signatures = []
    for overload in function.overloads or [function]:
        lines = []
        for parameter in overload.parameters:
            if parameter.kind is griffe.ParameterKind.keyword_only and "*" not in lines:
                lines.append("*")
            if parameter.name not in ("self", "cls"):
                default = function.parameters[parameter.name].default
                suffix = f" = {default}" if default else ""
                lines.append(f"{parameter.name}: {parameter.annotation}{suffix}")
        parameters = "".join(f"    {line},\n" for line in lines)
        signatures.append(f"{function.name}(\n{parameters}) -> {overload.returns}")
    return "```py\n" + "\n\n".join(signatures) + "\n```"


def render_attributes(cls: type) -> Iterator[list[str]]:
    """Yield a table row for each public field and property of a dataclass."""
    defaults = {field.name: get_default(field) for field in dataclasses.fields(cls)}
    for name, attribute in get_definition(cls).attributes.items():
        if not name.startswith("_"):
            default = defaults.get(name, dataclasses.MISSING)
            yield [
                f"`{name}`",
                f"`{attribute.annotation}`".replace(" | ", "` or `"),
                "" if default is dataclasses.MISSING else f"`{default!r}`",
                format_docstring(attribute),
            ]


def render_python_api() -> Iterator[str]:
    """Yield the Markdown blocks of the Python API reference."""
    exports = [getattr(triveni, name) for name in triveni.__all__ if name != "Recogniser"]
    methods = [getattr(triveni.Recogniser, name) for name in RECOGNISER_METHODS]
    yield API_INTRODUCTION
    for value in (triveni.Recogniser, *methods, *exports, Transcript, Word, Span, LogProbs, clean):
        definition = get_definition(value)
        yield f"{'###' if value in methods else '##'} {value.__qualname__}"
        if value.__name__ in triveni.__all__:
            yield f"`from triveni import {value.__name__}`"
        elif value is clean:
            yield f"`from {value.__module__} import {value.__name__}`"
        if definition.is_function:
            yield format_signature(definition)
        yield format_docstring(definition)
        if dataclasses.is_dataclass(value):
            header = ["Attribute", "Type", "Default", "Description"]
            yield format_table(header, render_attributes(value))


def render_pages() -> dict[Path, str]:
    """Return the text of each generated page, by path."""
    pages = {
        "commands.md": render_commands(),
        "recipe-keys.md": render_recipe_keys(),
        "python-api.md": render_python_api(),
    }
    return {
        OUTPUT_DIRECTORY / name: "\n\n".join(filter(None, [HEADER, *blocks])) + "\n"
        for name, blocks in pages.items()
    }


if __name__ == "__main__":
    for path, text in render_pages().items():
        path.write_text(text)
