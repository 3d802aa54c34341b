"""Unpacks zip, tar and compressed files. An entry is saved under a number, never under its name."""

import bz2
import gzip
import lzma
import re
import stat
import tarfile
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import IO, Any

from bnode.data.arrays import CHUNK_BYTES, DataError
from bnode.data.files import NOT_DATA, Entry, Reading, quoted
from bnode.data.uploads.limits import ENTRIES

COMPRESSIONS: dict[bytes, Callable[[Path], Any]] = {
    b"\x1f\x8b\x08": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\x00": lzma.open,
}
TAR_MAGIC, TAR_MAGIC_OFFSET = (b"ustar\0", b"ustar  \0"), 257
ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
ZIP_ENCRYPTED, ZIP_UTF8 = 0x1, 0x800
MAX_DEPTH = 4
DAMAGE = (
    *(zipfile.BadZipFile, tarfile.TarError, lzma.LZMAError, zlib.error),
    *(EOFError, NotImplementedError, UnicodeError),
)


class Unpacker:
    """Unpacks archives into `folder`, within the limits on entries and bytes."""

    def __init__(self, folder: Path, reading: Reading) -> None:
        self._folder, self._reading = folder, reading
        self._entries = self._bytes = 0
        self._ignored: list[str] = []

    def unpack(self, files: Sequence[Entry], *, as_folders: bool) -> list[Entry]:
        """The plain files among and inside `files`. An archive is deleted once it is read.

        With `as_folders`, the names of an archive's files start with that of the archive.
        """
        entries = [entry for file in files for entry in sorted(self._open(file, 0, not as_folders))]
        if self._ignored:
            self._reading.guess(f"Left out as not data: {quoted(self._ignored)}.")
        return entries

    def _open(self, file: Entry, depth: int, alone: bool) -> Iterator[Entry]:
        if depth > MAX_DEPTH:
            raise DataError(f"{file.name} is packed over {MAX_DEPTH} times: pack it once.")
        head = file.head()
        decompress = next((f for m, f in COMPRESSIONS.items() if head.startswith(m)), None)
        # Several archives stand for folders, as with train.zip and test.zip.
        folder = "" if alone else file.as_folder()
        try:
            if decompress:
                with decompress(file.path) as stream:
                    inner = [self._save(re.sub(r"\.(gz|bz2|xz)$", "", file.name), stream)]
            elif head.startswith(TAR_MAGIC, TAR_MAGIC_OFFSET):
                inner = list(self._untar(file, folder))
            elif head.startswith(ZIP_MAGIC) and not self._is_document(file):
                inner = list(self._unzip(file, folder))
            else:
                yield file
                return
        except DAMAGE as error:
            raise _damaged(file.name, error) from None
        file.path.unlink()
        for entry in inner:
            yield from self._open(entry, depth + 1, alone and len(inner) == 1)

    def _is_document(self, file: Entry) -> bool:
        """Spreadsheets are zips too, and their reader unpacks them without counting."""
        with zipfile.ZipFile(file.path) as archive:
            members = archive.infolist()
        ENTRIES.check(len(members), file.name)
        self._reading.check_room(sum(member.file_size for member in members), file.name)
        return any(member.filename in ("[Content_Types].xml", "mimetype") for member in members)

    def _unzip(self, file: Entry, folder: str) -> Iterator[Entry]:
        with zipfile.ZipFile(file.path) as archive:
            for member in archive.infolist():
                name, is_link = _zip_name(member), stat.S_ISLNK(member.external_attr >> 16)
                if member.flag_bits & ZIP_ENCRYPTED:
                    raise DataError(f"{file.name} has a password: pack it again without one.")
                if not name.endswith("/") and (name := self._checked_name(name, file, not is_link)):
                    with archive.open(member) as stream:
                        yield self._save(folder + name, stream)

    def _untar(self, file: Entry, folder: str) -> Iterator[Entry]:
        with tarfile.open(file.path, "r:", errors="backslashreplace") as archive:
            for member in archive:
                if not member.isdir() and (
                    name := self._checked_name(member.name, file, member.isfile())
                ):
                    self._reading.check_room(member.size, name)
                    stream = archive.extractfile(member)
                    assert stream is not None
                    yield self._save(folder + name, stream)
            # tarfile takes a header that is cut short, or damaged, for the end of the archive.
            archive.fileobj.seek(archive.offset)
            if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise EOFError(f"it breaks off after {archive.getnames()[-1]}")

    def _checked_name(self, name: str, archive: Entry, is_plain: bool) -> str:
        """The entry's name in one spelling, or nothing if it is not data."""
        path = PurePosixPath(unicodedata.normalize("NFC", name).lstrip("/"))
        if ".." in path.parts:
            raise DataError(f"{name} leads out of {archive.name}: pack it from the folder above.")
        if NOT_DATA.search(str(path)):
            self._ignored.append(str(path))
            ENTRIES.check(self._entries + len(self._ignored), "The upload")
            return ""
        if not is_plain:
            raise DataError(
                f"{name} in {archive.name} is a link or a device, which is never followed: pack "
                "the file itself, as `tar --dereference --hard-dereference` does."
            )
        return str(path)

    def _save(self, name: str, stream: IO[bytes]) -> Entry:
        self._entries += 1
        ENTRIES.check(self._entries, "The upload")
        entry = Entry(name, self._folder / str(self._entries))
        with entry.path.open("wb") as file:
            while chunk := _read(stream, name):
                self._bytes += file.write(chunk)
                self._reading.unpacked_bytes.check(self._bytes, f"With {name}, the upload")
        return entry


def _read(stream: IO[bytes], name: str) -> bytes:
    try:
        return stream.read(CHUNK_BYTES)
    except (*DAMAGE, OSError) as error:
        raise _damaged(name, error) from None


def _zip_name(member: zipfile.ZipInfo) -> str:
    name = member.filename.replace("\\", "/")
    if not member.flag_bits & ZIP_UTF8:
        with suppress(UnicodeError):  # macOS and Linux write UTF-8 without saying so.
            return name.encode("cp437").decode()
    return name


def _damaged(name: str, error: Exception) -> DataError:
    return DataError(f"{name} is damaged or cut short ({error}): copy or pack it again.")
