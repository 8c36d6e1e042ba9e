"""Opening files and stdin, within limits.

Bytes become text in the one encoding that the caller names: nothing is detected, replaced or retried, and
line ends are kept. No read goes further than one character past its limit, so a gzip bomb costs no more
than an honest file of the largest size.
"""

import gzip
import io
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, TextIO, cast

from wmledger.model.errors import InputError

MAX_ROW_CHARACTERS = 64_000_000
"""The longest line, CSV record, stream or .json document."""

STDIN = "-"
_ADVICE = "if it is text, name its encoding with --encoding (such as utf-16 or cp1252)"


def source_name(path: str | Path) -> str:
    """The name for messages. File names need not be valid Unicode, but messages must be."""
    return "stdin" if str(path) == STDIN else str(path).encode(errors="backslashreplace").decode()


@contextmanager
def open_bytes(path: str | Path) -> Iterator[IO[bytes]]:
    """Open a file or stdin. A failure to read it, inside the block too, becomes an InputError."""
    if "\0" in str(path):
        raise InputError("a file name cannot hold a NUL character")
    try:
        if str(path) != STDIN:
            with Path(path).open("rb") as file:
                yield file
        elif sys.stdin is None:
            raise InputError("stdin is closed")
        else:
            yield sys.stdin.buffer
    except (gzip.BadGzipFile, zlib.error, EOFError):
        raise InputError(f"{source_name(path)}: not a gzip file, or damaged or cut short") from None
    except OSError as error:
        raise InputError(f"cannot read {source_name(path)}: {error.strerror or 'not readable'}") from None


@contextmanager
def open_text(path: str | Path, encoding: str) -> Iterator[TextIO]:
    with ExitStack() as stack:
        binary = stack.enter_context(open_bytes(path))
        if str(path).lower().endswith(".gz"):
            binary = cast(IO[bytes], stack.enter_context(gzip.GzipFile(fileobj=binary, mode="rb")))
        try:
            text = io.TextIOWrapper(binary, encoding=encoding, newline="")
        except (LookupError, ValueError):
            raise InputError(f"unknown encoding {encoding!r}; try utf-8, utf-16 or cp1252") from None
        # Left attached, the wrapper would close stdin.
        stack.callback(lambda: binary.closed or text.detach())
        try:
            yield text
        except UnicodeError as error:
            cause = error.reason if isinstance(error, UnicodeDecodeError) else "no byte-order mark"
            label = encoding.removesuffix("-sig")
            raise InputError(f"{source_name(path)}: not valid {label} ({cause}); {_ADVICE}") from None


def read_lines(file: TextIO, name: str, number: int = 0) -> Iterator[str]:
    """Each line with its line end. `number` is how many lines were read before."""
    while line := file.readline(MAX_ROW_CHARACTERS + 1):
        number += 1
        check_no_nul(line, name)
        if len(line) > MAX_ROW_CHARACTERS:
            raise row_too_long(f"{name}:{number}")
        yield line


def check_no_nul(text: str, name: str) -> None:
    if "\0" in text:
        raise InputError(f"{name}: holds NUL characters, so it is binary or in another encoding; {_ADVICE}")


def row_too_long(source: str) -> InputError:
    return InputError(f"{source}: the row is longer than the limit of 64 MB")
