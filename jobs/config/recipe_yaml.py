"""Parse recipe YAML without YAML 1.1's implicit conversions, and explain common syntax errors."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from triveni.errors import InputError

MAX_BYTES = 1 << 20
MAX_VALUES = 200_000  # After alias expansion.

_MAX_INTEGER_DIGITS = 30
_TAG_PREFIX = "tag:yaml.org,2002:"
_STRING_KEYS = {"name", "language", "corpus", "split", "revision", "files", "drop_eval", "replay"}
_EXPONENT_NOTATION = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+")
_OCTAL_OR_BASE_60 = re.compile(r"^[-+]?0\d|:")
_CONTROL_CHARACTER = re.compile("[\0-\x1f\x85\u2028\u2029]")
_NO_BREAK_SPACE = re.compile("^ *(- *)?\xa0|^[^#]*:\xa0")
_BACKSLASH_HINT = "In double quotes a backslash starts an escape, so use single quotes"


def read_yaml(path: Path) -> Any:
    """Read and parse the YAML file at `path`, of at most `MAX_BYTES`."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES:,} bytes, so it is not a recipe.")
    return parse_yaml(data, str(path))


def parse_yaml(text: str | bytes, origin: str, setting: str = "") -> Any:
    """Parse one YAML document.

    Args:
        text: The document.
        origin: The file name or override to quote in error messages.
        setting: The recipe key whose value is the whole document, for an override.

    Raises:
        InputError: The document is invalid or ambiguous.
    """
    try:
        loader = yaml.SafeLoader(text)
        _reject_no_break_spaces(loader.buffer)
        if (root := loader.get_single_node()) is None:
            return None
        for count, (node, key) in enumerate(_walk_nodes(root, setting)):
            if count > MAX_VALUES:
                raise ValueError(f"it has over {MAX_VALUES:,} values")
            if isinstance(node, yaml.ScalarNode):
                _correct_scalar_tag(node, key)
        return loader.construct_document(root)
    except yaml.reader.ReaderError:
        problem = "it is not plain UTF-8 text. Save it again as UTF-8"
    except yaml.MarkedYAMLError as error:
        problem = _describe_syntax_error(error)
    except RecursionError:
        problem = "it is nested too deeply, or contains itself"
    except LookupError:
        problem = "a value does not match its !! tag. Remove the tag"
    except ValueError as error:
        problem = str(error)
    raise InputError(f"{origin} is not valid YAML: {problem}.")


def _reject_no_break_spaces(text: str) -> None:
    for line_number, line in enumerate(text.splitlines(), 1):
        if _NO_BREAK_SPACE.match(line):
            raise ValueError(f"line {line_number} has a no-break space. Use an ASCII space")


def _walk_nodes(node: yaml.Node, key: str) -> Iterator[tuple[yaml.Node, str]]:
    """Yield each node with the key of its enclosing mapping. Reject duplicate keys."""
    yield node, key
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            yield from _walk_nodes(item, key)
    elif isinstance(node, yaml.MappingNode):
        seen_keys = set()
        for name, value in node.value:
            if not isinstance(name, yaml.ScalarNode):
                raise _make_line_error(name, "has a key that is not a name")
            if name.tag != _TAG_PREFIX + "merge":
                if name.value in seen_keys:
                    raise _make_line_error(name, f"repeats {name.value!r}. Merge or remove one")
                seen_keys.add(name.value)
                yield name, "name"
            yield from _walk_nodes(value, "name" if key == "columns" else name.value)


def _correct_scalar_tag(node: yaml.ScalarNode, key: str) -> None:
    """Retag `node` so that the name `no` is not false, 010 is not octal, and 1e-3 is a float."""
    kind, text = node.tag.removeprefix(_TAG_PREFIX), node.value
    if kind not in ("str", "null", "bool", "int", "float", "timestamp"):
        raise _make_line_error(node, f"has {text!r}, which is YAML syntax. Put it in quotes")
    if node.style == '"' and key != "pattern" and _CONTROL_CHARACTER.search(text):
        raise _make_line_error(node, f"reads as {text!r}. {_BACKSLASH_HINT}")
    if node.style:
        node.tag = _TAG_PREFIX + "str"
        return
    if text.startswith(tuple("“”„‘’")):
        raise _make_line_error(node, 'has curly quotes. Use straight quotes, such as "')
    is_octal_or_base_60 = kind in ("int", "float") and _OCTAL_OR_BASE_60.search(text)
    if (key in _STRING_KEYS and kind != "null") or kind == "timestamp" or is_octal_or_base_60:
        node.tag = _TAG_PREFIX + "str"
    elif _EXPONENT_NOTATION.fullmatch(text) or (kind == "int" and len(text) > _MAX_INTEGER_DIGITS):
        node.tag = _TAG_PREFIX + "float"


def _make_line_error(node: yaml.Node, problem: str) -> ValueError:
    return ValueError(f"line {node.start_mark.line + 1} {problem}")


def _describe_syntax_error(error: yaml.MarkedYAMLError) -> str:
    problem = ", ".join(filter(None, (error.context, error.problem)))
    if "'\\t'" in problem:
        problem = "it has a tab. Use spaces"
    elif "escape" in problem:
        problem += f". {_BACKSLASH_HINT}"
    elif "alias" in problem:
        problem += ". Put a value that starts with * in quotes"
    elif "'`'" in problem:
        problem = "it has a code fence. Remove the ``` lines"
    return f"at line {error.problem_mark.line + 1}, {problem}" if error.problem_mark else problem
