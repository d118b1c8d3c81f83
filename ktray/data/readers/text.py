"""Open a text file, compressed or not and in any encoding, as bytes, as lines or for Arrow."""

import codecs
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import IO, NamedTuple

import pyarrow as pa

from ktray.data import limits
from ktray.errors import InputError
from ktray.storage import Location

_ARROW_CODEC_BY_SUFFIX = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
COMPRESSED_SUFFIXES = (*_ARROW_CODEC_BY_SUFFIX, ".xz", ".zip")
# How a JSON document begins: `{"key":`, `[[`, `[{` or `[1,`.
_START_OF_JSON = re.compile(r'\ufeff?\s*(\{\s*"[^"]*"\s*:|\[\s*[\[{]|\[\s*\d+\s*,)')
_BYTE_ORDER_MARK = "\ufeff"
_BLOCK_BYTES = 1 << 20


class NumberedLine(NamedTuple):
    """A line of a file, with its number from 1 for error messages."""

    number: int
    text: str


@dataclass(frozen=True)
class TextFile:
    """A text file that can be read more than once. Its suffix says how it is compressed."""

    location: Location
    encoding: str | None = None  # None is UTF-8

    def __post_init__(self) -> None:
        try:
            # `lookup` also knows codecs such as "hex" that are not for text. `encode` refuses them.
            codec = codecs.lookup(self.encoding or "utf-8")
            "".encode(codec.name)
        except LookupError:
            raise InputError(
                f"--encoding {self.encoding!r} is not a text encoding. Try cp1252 or utf-16."
            ) from None

    @property
    def suffix(self) -> str:
        return self.location.suffix.lower()

    @property
    def size(self) -> int:
        """The file's size in bytes as it is stored, and so before decompression."""
        return int(self.location.info().size)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Open the decompressed bytes. Read errors in the `with` block become an `InputError`."""
        try:
            with ExitStack() as stack:
                file = stack.enter_context(self.location.open())
                if self.suffix == ".zip":
                    archive = stack.enter_context(zipfile.ZipFile(file))
                    yield self._open_only_member(archive)
                elif self.suffix == ".xz":
                    yield stack.enter_context(lzma.open(file))
                else:
                    yield pa.input_stream(file, compression=_ARROW_CODEC_BY_SUFFIX.get(self.suffix))
        except (OSError, EOFError, zipfile.BadZipFile, lzma.LZMAError, zlib.error) as error:
            raise InputError(f"Cannot read {self.location}: {error}") from error
        except UnicodeError as error:
            raise self.encoding_error() from error

    @contextmanager
    def lines(self, errors: str = "strict") -> Iterator[Iterator[str]]:
        """Open the decoded lines, with their line ends. `errors` is as in `bytes.decode`."""
        with self.open() as file:
            text = io.TextIOWrapper(file, self.encoding or "utf-8", errors, newline="")
            yield self._lines_within_limit(text)

    def _lines_within_limit(self, text: IO[str]) -> Iterator[str]:
        """Yield lines without byte order marks, and raise before a huge line can fill memory."""
        line_number = 0
        while line := text.readline(limits.MAX_LINE):
            line_number += 1
            if len(line) == limits.MAX_LINE:
                if line_number == 1:  # A JSON document is often one long line.
                    self.refuse_json([line])
                raise InputError(
                    f"{self.location}, line {line_number}: the line is longer than "
                    f"{limits.MAX_LINE >> 20} MB, which is the limit. A table needs a line for "
                    "each answer."
                )
            yield line.removeprefix(_BYTE_ORDER_MARK)

    def refuse_json(self, head: Sequence[str]) -> None:
        """Raise if a file's first lines begin like JSON. The caller has ruled out JSON Lines."""
        if _START_OF_JSON.match("".join(line[:200] for line in head)):
            raise InputError(
                f"{self.location} is JSON, but not JSON Lines with a flat object on each line. "
                "Save it so, or as CSV or Parquet, with a row for each answer and the columns "
                'student, skill and correct. pandas writes it with orient="records", lines=True.'
            )

    @contextmanager
    def open_for_arrow(self) -> Iterator[pa.NativeFile]:
        """Open the file as UTF-8 that Arrow can read without calling Python.

        Arrow reads ahead in a thread. If that thread is calling Python when an error ends the
        program, the program hangs. So a file that only Python can decompress or decode is first
        copied to a temporary file.
        """
        with self.open() as file:
            # Arrow itself opens a plain file and most compressions, but not .zip or .xz.
            if isinstance(file, pa.NativeFile) and not self.encoding:
                yield file
                return
            with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
                copy_path = Path(folder) / "utf-8"
                stream = pa.input_stream(file)
                utf8_stream = pa.transcoding_input_stream(stream, self.encoding or "utf-8", "utf-8")
                self._copy_within_limit(utf8_stream, copy_path)
                with pa.OSFile(str(copy_path)) as copy:
                    yield copy

    def _copy_within_limit(self, stream: pa.NativeFile, path: Path) -> None:
        """Copy a stream to a local file, and raise if it grows far beyond the stored size."""
        stored_bytes = self.size
        with path.open("wb") as copy:
            while block := stream.read(_BLOCK_BYTES):
                copy.write(block)
                limits.check_unpacked(copy.tell(), stored_bytes, str(self.location))

    def is_utf8(self) -> bool:
        """Tell whether the whole file is valid UTF-8 without the null bytes that UTF-16 has."""
        decoder = codecs.getincrementaldecoder("utf-8")()
        with self.open() as file:
            try:
                while block := file.read(_BLOCK_BYTES):
                    if "\0" in decoder.decode(block):
                        return False
            except UnicodeError:
                return False
        return True

    def encoding_error(self, where: str | None = None) -> InputError:
        """Return the error for bytes that do not decode. `where` may name the file and a line."""
        return InputError(
            f"{where or self.location} is not {self.encoding or 'UTF-8'} text. Give the file's "
            "encoding with --encoding: Excel on Windows writes cp1252, and utf-16 as 'Unicode "
            "text'. If it is not text at all, give --format."
        )

    def _open_only_member(self, archive: zipfile.ZipFile) -> IO[bytes]:
        """Open the one file in a zip archive, not counting folders and hidden files."""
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
