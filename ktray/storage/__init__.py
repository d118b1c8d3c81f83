"""`Location` is a path on a local disk or behind a URI such as s3://, with atomic writes.

A file that is written through a `Location` appears whole or not at all, and one that is read is one
whole version. Behind a URI, an outage is waited out (`retries.py`), and a write waits until a
second has passed since the last write of the same object (`pacing.py`).
"""

import io
import os
import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from tempfile import TemporaryFile
from typing import IO, Any, Self

import pyarrow as pa
from pyarrow import fs

from ktray.errors import InputError, StorageError, without_secrets
from ktray.storage.local_disk import LocalDisk, when_not_in_use
from ktray.storage.object_store import ObjectStore, open_filesystem, store_at

_URI = re.compile(r"(?P<bucket>[a-zA-Z][a-zA-Z0-9+.-]+://[^/?]*)(?P<path>[^?]*)(?P<query>\?.*)?")


@dataclass(frozen=True)
class Location:
    """The address of a file or folder, which need not exist.

    It holds only text and no connection, so it can be pickled, and each process that receives it
    connects with its own credentials.
    """

    path: str  # absolute, on the local disk or within the bucket
    bucket: str = ""  # the URI's scheme and host, such as "s3://name"; empty on a local disk
    options: str = ""  # the URI's query, such as "?endpoint_override=…"

    @classmethod
    def parse(cls, text: str | os.PathLike[str]) -> Self:
        """Parse a local path, which is made absolute, or a URI that `pyarrow.fs` understands."""
        text = os.fspath(text)
        uri = _URI.fullmatch(text)
        if uri is None:
            return cls(Path(text).expanduser().resolve().as_posix())

        # In `s3://key:sec/ret@name`, the pattern takes `key:sec` for the bucket, because of the
        # slash in the secret. The sign of that is a secret whose closing @ is not in the bucket.
        before_query = uri["bucket"] + uri["path"]
        has_secret = without_secrets(before_query) != before_query
        if has_secret and "@" not in uri["bucket"]:
            raise InputError(f"Cannot use {text}: in a secret, write each / as %2F.")
        if uri["bucket"].startswith("file://"):  # On Windows, a server's name may follow.
            _, local_path = open_filesystem(text)
            return cls(local_path)
        return cls(path=uri["path"].rstrip("/"), bucket=uri["bucket"], options=uri["query"] or "")

    def __truediv__(self, name: str) -> Self:
        return replace(self, path=f"{self.path.rstrip('/')}/{name}")

    def __reduce__(self) -> tuple[Callable[..., "Location"], tuple[str, str, str, bool]]:
        """Pickle the address, and whether its store is known to answer."""
        has_answered = not self.is_local and self._object_store.retries.has_answered
        return _unpickle, (self.path, self.bucket, self.options, has_answered)

    def __str__(self) -> str:
        """Return the path or URI without credentials, so that it can be shown or stored."""
        if self.is_local:
            return self.path
        return without_secrets(self.uri).rstrip("?&")

    def __repr__(self) -> str:
        return f"Location({str(self)!r})"

    @property
    def uri(self) -> str:
        """The full path or URI, including any credentials, from which `parse` gives this back."""
        return f"{self.bucket}{self.path}{self.options}"

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def suffix(self) -> str:
        return Path(self.name).suffix

    @property
    def parent(self) -> Self:
        """The folder that holds this. A root, such as `/` or `C:/`, is its own parent."""
        if self.is_local:
            return replace(self, path=PurePath(self.path).parent.as_posix())
        folder, _, _ = self.path.rpartition("/")
        return replace(self, path=folder or "/")

    @property
    def is_local(self) -> bool:
        return not self.bucket

    def resolve(self) -> tuple[fs.FileSystem, str]:
        """Return the `pyarrow` file system of this location, and the location's path in it."""
        return self._store.resolve(self.path)

    def info(self) -> fs.FileInfo:
        """Look up the type and size of what is here. The type is `NotFound` if nothing is."""
        with self._access("reach"):
            return self._store.info(self.path)

    def exists(self) -> bool:
        return bool(self.info().type != fs.FileType.NotFound)

    def is_folder(self) -> bool:
        return bool(self.info().type == fs.FileType.Directory)

    def children(self) -> list[Self]:
        """List a folder's entries by name, without hidden ones. A missing folder gives []."""
        with self._access("list"):
            names = sorted(self._store.names_in(self.path))
        return [self / name for name in names if not name.startswith(".")]

    def open(self) -> pa.NativeFile:
        """Open the file for reading with random access, without decompressing it.

        Behind a URI, a read fails if the file has been replaced since. See `open_snapshot`.
        """
        with self._access("read"):
            return self._store.open(self.path)

    def open_snapshot(self) -> pa.NativeFile:
        """Open a file that may be replaced while it is read. Behind a URI, fetch all of it."""
        return self.open() if self.is_local else pa.BufferReader(self.read_bytes())

    def read_bytes(self) -> bytes:
        with self._access("read"):
            return self._store.read(self.path)

    def read_if_exists(self, *, only_grows: bool = False) -> bytes | None:
        """Return the file's bytes, or None if there is no such file.

        Unlike `exists` followed by `read_bytes`, this is safe while another process deletes it.
        `only_grows` promises that each version of the file begins with the one before. It can then
        be read even if it is replaced faster than it can be fetched.
        """
        with self._access("read"), suppress(FileNotFoundError):
            return self._store.read(self.path, only_grows)
        return None

    def write_bytes(self, content: bytes) -> None:
        """Create or replace the file atomically, and create its folders if need be."""
        self.write_with(lambda file: file.write(content), io.BytesIO)

    def write_with(
        self, write: Callable[[IO[bytes]], object], make_buffer: Callable[[], Any] = TemporaryFile
    ) -> None:
        """Create or replace the file with what `write` writes. Nothing changes if `write` raises.

        For a remote file, `write` fills a local buffer from `make_buffer`, which is then uploaded.
        """
        with self._access("write"):
            if self.is_local:
                _write_local_atomically(Path(self.path), write)
            else:
                self._object_store.write(self.path, write, make_buffer())

    def delete(self) -> None:
        """Remove a file, or a folder with its contents, if it is there."""
        with self._access("delete"), suppress(FileNotFoundError):
            self._store.delete(self.path)

    @property
    def _store(self) -> LocalDisk | ObjectStore:
        return LocalDisk() if self.is_local else self._object_store

    @property
    def _object_store(self) -> ObjectStore:
        return store_at(self.bucket + self.options)

    @contextmanager
    def _access(self, verb: str) -> Iterator[None]:
        """Turn an `OSError` within the block into "Cannot VERB LOCATION"."""
        try:
            yield
        except OSError as error:
            raise StorageError(f"Cannot {verb} {self}: {error.strerror or error}") from error


def _unpickle(path: str, bucket: str, options: str, has_answered: bool) -> Location:
    """Rebuild a location, so that a worker that starts in an outage knows the address is right."""
    location = Location(path, bucket, options)
    if has_answered:
        location._object_store.retries.has_answered = True
    return location


def _write_local_atomically(path: Path, write: Callable[[IO[bytes]], object]) -> None:
    """Write a local file atomically, by writing a hidden file beside it and renaming that."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with temporary.open("wb") as file:
            write(file)
        when_not_in_use(lambda: temporary.replace(path))
    finally:
        temporary.unlink(missing_ok=True)
