"""A model's tokenizer and vocabulary size, from a file, a folder or the Hugging Face hub."""

import re
from pathlib import Path

import msgspec

from wmledger.intake.configs import read_small
from wmledger.model.errors import InputError

MAX_TOKENIZER_BYTES = 128 << 20


def _locate(model: str, name: str) -> Path:
    path = Path(model).expanduser()
    if path.is_dir():
        return path / name
    if path.exists():
        return path if name == "tokenizer.json" else path.with_name(name)
    if model.endswith(".json") or not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", model):
        raise InputError(f"{model}: no such file or folder")
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(model, name))
    except Exception as error:  # the hub's client raises its own, its HTTP library's and the system's
        raise InputError(
            f"{model} is no file or folder, and its {name} could not be fetched from the hub ({type(error).__name__})"
        ) from None


def read_tokenizer(model: str) -> bytes:
    return read_small(_locate(model, "tokenizer.json"), MAX_TOKENIZER_BYTES)


class _ModelConfig(msgspec.Struct):
    vocab_size: int | None = None
    text_config: "_ModelConfig | None" = None


def read_vocab_size(model: str) -> int:
    """The model config's size, which is often larger than the tokenizer's."""
    try:
        config = msgspec.json.decode(read_small(_locate(model, "config.json"), 16 << 20), type=_ModelConfig)
    except (InputError, msgspec.DecodeError):
        config = _ModelConfig()
    if size := (config.text_config or config).vocab_size:
        return size
    raise InputError(
        f"this scheme needs the model's vocabulary size, and no config.json of {model} gives it; use --vocab-size"
    )
