"""Engine configs in JSON or YAML, and other small files.

A config holds a secret, so no message quotes any of it, and no parser's own error is chained to ours.
No scalar changes its meaning on the way in: only plain decimals become numbers.
"""

import json
import re
from itertools import islice
from pathlib import Path
from typing import Any

from wmledger.intake.sources import STDIN, open_bytes, source_name
from wmledger.model.errors import InputError

MAX_CONFIG_BYTES = 1_000_000
_MAX_YAML_NODES = 200_000
_WRAPPERS = ("watermarking_config", "watermark_config", "watermark-config")
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,39}")
# The point is required: without one, 1e5 is also a hex key.
_FRACTION = re.compile(r"-?(?:(?:0|[1-9][0-9]*)\.[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")


def read_small(path: str | Path, limit: int) -> bytes:
    """The bytes of a file, or of stdin for "-", if there are at most `limit`."""
    with open_bytes(path) as file:
        data = file.read(limit + 1)
    if len(data) > limit:
        raise InputError(f"{source_name(path)}: larger than the limit of {limit:,} bytes")
    return data


def read_config(path: str | Path) -> dict[str, Any]:
    """The watermark's own fields, out of any wrapper, with `key_file` replaced by its `key`."""
    if str(path).lstrip().startswith("{"):
        raise InputError("give the config as a file, or on stdin with -, to keep its key out of arguments")
    name = source_name(path)
    try:
        text = read_small(path, MAX_CONFIG_BYTES).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{name}: not valid UTF-8; save the config in that encoding") from None
    if "\0" in text:
        raise InputError(f"{name}: holds NUL characters; save the config as UTF-8")
    suffix = Path(path).suffix.lower()
    is_json = suffix == ".json" or (suffix not in (".yaml", ".yml") and text.lstrip().startswith("{"))
    config = _unwrap(_load_json(text, name) if is_json else _load_yaml(text, name), name)
    key_file = config.pop("key_file", None)
    if key_file is not None:
        if config.get("key") is not None:
            raise InputError(f"{name}: give either key or key_file, not both")
        config["key"] = _read_key_file(key_file, path)
    return config


def _unwrap(config: object, name: str) -> dict[str, Any]:
    if not isinstance(config, dict):
        raise InputError(f"{name}: expected a JSON object or YAML mapping of the watermark's fields")
    wrappers = [wrapper for wrapper in _WRAPPERS if wrapper in config]
    if not wrappers:
        return config
    if len(wrappers) > 1:
        raise InputError(f"{name}: has both {wrappers[0]} and {wrappers[1]}; keep one")
    inner = config[wrappers[0]]
    if isinstance(inner, str) and inner.lstrip().startswith("{"):
        inner = _load_json(inner, f"{name}, inside {wrappers[0]}")
    if not isinstance(inner, dict):
        raise InputError(f"{name}: {wrappers[0]} must hold the fields themselves, not null or a path")
    return inner


def _read_key_file(key_file: object, config_path: str | Path) -> int:
    # The path is left out of messages too: someone may have put the key there.
    name = source_name(config_path)
    if not isinstance(key_file, str) or not key_file:
        raise InputError(f"{name}: key_file must be a path")
    folders = [Path()] if str(config_path) == STDIN else [Path(), Path(config_path).parent]
    try:
        found = next(path for folder in folders if (path := (folder / key_file).absolute()).exists())
        digits = read_small(found, 4_096).strip()
    except (StopIteration, OSError, InputError):
        raise InputError(
            f"{name}: key_file is not a small, readable file in the working directory or beside the config"
        ) from None
    if not re.fullmatch(rb"[0-9]{1,20}", digits) or int(digits) >= 2**64:
        raise InputError(f"{name}: the key_file must hold one decimal number from 0 to 2^64 - 1")
    return int(digits)


def _load_json(text: str, name: str) -> object:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        fields = {}
        for field, value in pairs:
            if field in fields:
                # The parser gives no positions here, so look for the field's second mention.
                mentions = re.finditer(re.escape(json.dumps(field)) + r"\s*:", text)
                second = next(islice(mentions, 1, None), None)
                line = text.count("\n", 0, second.start() if second else 0) + 1
                raise InputError(f"{name}:{line}: a field is given twice")
            fields[field] = value
        return fields

    try:
        return json.loads(text, object_pairs_hook=unique, parse_constant=str)
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        raise InputError(f"{name}:{error.lineno}: not valid JSON ({cause})") from None
    except (ValueError, RecursionError):
        raise InputError(f"{name}: nested too deeply, or a number is too long") from None


def _load_yaml(text: str, name: str) -> object:
    """Values are built from the node tree, since PyYAML's own would read 0123 as 83 and 0x1f as 31."""
    import yaml

    visits = 0

    def build(node: yaml.Node) -> object:
        nonlocal visits
        visits += 1
        if visits > _MAX_YAML_NODES:
            raise InputError(f"{name}: has more than {_MAX_YAML_NODES:,} values, counting each alias")
        if isinstance(node, yaml.ScalarNode):
            return _scalar(node.value, node.tag.rpartition(":")[2])
        if isinstance(node, yaml.SequenceNode):
            return [build(element) for element in node.value]
        fields = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise InputError(f"{name}:{key.start_mark.line + 1}: a field's name must be a string")
            if key.value in fields:
                raise InputError(f"{name}:{key.start_mark.line + 1}: a field is given twice")
            fields[key.value] = build(value)
        return fields

    try:
        tree = yaml.compose(text, Loader=yaml.SafeLoader)
        return None if tree is None else build(tree)
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        mark = getattr(error, "problem_mark", None)
        if mark is None:
            raise InputError(f"{name}: not valid YAML; look for a control character") from None
        where = f"{name}:{mark.line + 1}: not valid YAML at column {mark.column + 1}"
        odd_space = "\t" in text or "\xa0" in text
        raise InputError(where + "; replace tabs and no-break spaces with spaces" * odd_space) from None
    except RecursionError:
        raise InputError(f"{name}: nested too deeply") from None


def _scalar(text: str, kind: str) -> object:
    if kind == "null":
        return None
    if kind == "bool":
        return text.lower() in ("true", "yes", "on")
    if kind == "int" and _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if kind == "float" and _FRACTION.fullmatch(text) else text
