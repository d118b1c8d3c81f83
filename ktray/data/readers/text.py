"""A text file, compressed or not, that can be read more than once."""

import codecs
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import IO

import pyarrow as pa

from ktray.data import limits
from ktray.errors import InputError
from ktray.storage import Location

_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_JSON = re.compile(r'\ufeff?\s*(\{\s*"[^"]*"\s*:|\[\s*[\[{]|\[\s*\d+\s*,)')
COMPRESSED = (*_CODECS, ".xz", ".zip")


@dataclass(frozen=True)
class TextFile:
    location: Location
    encoding: str | None = None

    def __post_init__(self) -> None:
        try:
            "".encode(codecs.lookup(self.encoding or "utf-8").name)
        except LookupError:
            raise InputError(
                f"--encoding {self.encoding!r} is not a text encoding. Try cp1252 or utf-16."
            ) from None

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.location.name).suffix.lower()

    @property
    def size(self) -> int:
        return int(self.location.info().size)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The bytes, decompressed."""
        try:
            with ExitStack() as stack:
                file = stack.enter_context(self.location.open())
                if self.suffix == ".zip":
                    yield self._only_member(stack.enter_context(zipfile.ZipFile(file)))
                elif self.suffix == ".xz":
                    yield stack.enter_context(lzma.open(file))
                else:
                    yield pa.input_stream(file, compression=_CODECS.get(self.suffix))
        except (OSError, EOFError, zipfile.BadZipFile, lzma.LZMAError, zlib.error) as error:
            raise InputError(f"Cannot read {self.location}: {error}") from error
        except UnicodeError as error:
            raise self.undecodable() from error

    @contextmanager
    def lines(self, errors: str = "strict") -> Iterator[Iterator[str]]:
        with self.open() as file:
            text = io.TextIOWrapper(file, self.encoding or "utf-8", errors, newline="")
            yield self._bounded(text)

    def _bounded(self, text: IO[str]) -> Iterator[str]:
        for number, line in enumerate(iter(lambda: text.readline(limits.MAX_LINE), ""), start=1):
            if len(line) == limits.MAX_LINE:
                self.refuse_json([line] if number == 1 else [])
                raise InputError(
                    f"{self.location}, line {number}: the line is longer than "
                    f"{limits.MAX_LINE >> 20} MB, which is the limit. A table has a line an answer."
                )
            yield line.removeprefix("\ufeff")

    def refuse_json(self, head: Sequence[str]) -> None:
        if _JSON.match("".join(line[:200] for line in head)):
            raise InputError(
                f"{self.location} is JSON, but not JSON Lines with a flat object on each line. "
                "Save it so, or as CSV or Parquet, with a row for each answer and the columns "
                'student, skill and correct. pandas writes it with orient="records", lines=True.'
            )

    @contextmanager
    def for_arrow(self) -> Iterator[pa.NativeFile]:
        """UTF-8 that Arrow can read without Python's help, from a temporary copy if need be.

        Arrow reads ahead in a thread. If that thread is calling Python when an error ends the
        program, the program hangs.
        """
        with self.open() as file, ExitStack() as stack:
            if self.encoding or not isinstance(file, pa.NativeFile):
                folder = stack.enter_context(TemporaryDirectory(ignore_cleanup_errors=True))
                path = Path(folder) / "utf-8"
                source, encoding = pa.input_stream(file), self.encoding or "utf-8"
                text, stored = pa.transcoding_input_stream(source, encoding, "utf-8"), self.size
                with path.open("wb") as copy:
                    while copy.write(text.read(1 << 20)):
                        limits.check_unpacked(copy.tell(), stored, str(self.location))
                yield stack.enter_context(pa.OSFile(str(path)))
            else:
                yield file

    def is_utf8(self) -> bool:
        decoder = codecs.getincrementaldecoder("utf-8")()
        with self.open() as file, suppress(UnicodeError):
            blocks = iter(lambda: file.read(1 << 20), b"")
            return not any("\0" in decoder.decode(block) for block in blocks)
        return False

    def undecodable(self, where: str = "") -> InputError:
        return InputError(
            f"{where or self.location} is not {self.encoding or 'UTF-8'} text. Give the file's "
            "encoding with --encoding: Excel on Windows writes cp1252, and utf-16 as 'Unicode "
            "text'. If it is not text at all, give --format."
        )

    def _only_member(self, archive: zipfile.ZipFile) -> IO[bytes]:
        names = [
            name
            for name in archive.namelist()
            if not name.endswith("/") and not PurePosixPath(name).name.startswith(".")
        ]
        if len(names) != 1:
            raise InputError(
                f"{self.location} holds {len(names)} files ({', '.join(names[:5])}). "
                "Unpack it, and name the file or the folder."
            )
        return archive.open(names[0])
