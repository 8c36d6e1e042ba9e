"""The master key file: one key to a line, oldest first, each 32 bytes in base64.

Rotation only adds a line, and the file is replaced atomically. So whenever a process dies, the file
opens the ledger, and its older backups too.
"""

import base64
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import platformdirs

from wmledger.model.errors import MasterKeyError, RefusedError, StorageError

VARIABLE = "WMLEDGER_MASTER_KEY_FILE"


def default_path(origin: str) -> Path:
    if named := os.environ.get(VARIABLE):
        return Path(named).expanduser()
    return platformdirs.user_config_path("wmledger") / f"{origin.rpartition('/')[2]}.key"


@contextmanager
def private_file(path: Path, *, replace: bool = False) -> Iterator[BinaryIO]:
    """A new 0600 file that appears whole and durable, or not at all."""
    try:
        if not replace and os.path.lexists(path):
            raise FileExistsError
        descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
        try:
            with os.fdopen(descriptor, "wb") as file:
                yield file
                file.flush()
                os.fsync(descriptor)
            (os.replace if replace else os.link)(temporary, path)
        finally:
            Path(temporary).unlink(missing_ok=True)
        if os.name == "posix":
            folder = os.open(path.parent, os.O_RDONLY)
            os.fsync(folder)
            os.close(folder)
    except FileExistsError:
        raise RefusedError(f"{path} already exists; name another file") from None
    except OSError as error:
        raise StorageError(f"cannot write {path}: {error.strerror}") from None


def read(path: Path) -> list[bytes]:
    try:
        with path.open("rb") as file:
            keys = [base64.b64decode(line, validate=True) for line in file.read(1 << 20).split()]
    except OSError as error:
        raise MasterKeyError(
            f"this needs the master key, and {path} cannot be read ({error.strerror}); {VARIABLE} names another file"
        ) from None
    except ValueError:
        keys = []
    if not keys or any(len(key) != 32 for key in keys):
        raise MasterKeyError(f"{path} is not a master key file: expected lines of 32 bytes in base64")
    return keys


def _write(path: Path, keys: list[bytes], replace: bool) -> None:
    with private_file(path, replace=replace) as file:
        file.writelines(base64.b64encode(key) + b"\n" for key in keys)


def ensure(path: Path) -> bytes:
    """The newest key of the file, which is created if absent."""
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with suppress(RefusedError):
        _write(path, [os.urandom(32)], replace=False)
    return read(path)[-1]


@contextmanager
def _turn(folder: Path) -> Iterator[None]:
    """Ledgers may share a key file, and two that rotated at once would lose a key."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            # Some network file systems cannot lock a folder.
            with suppress(OSError):
                descriptor = os.open(folder, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def add_key(path: Path) -> bytes:
    path = path.resolve()
    with _turn(path.parent):
        keys = [*read(path), os.urandom(32)]
        _write(path, keys, replace=True)
    return keys[-1]
