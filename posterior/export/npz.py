"""Draws as an npz: a zip of npy files, uncompressed, so that every offset is known beforehand.

`zipfile` can neither tell an archive's size before writing it nor start in the middle. The records
here are those of PKWARE's APPNOTE, section 4.3, and always in their zip64 form.
"""

import io
import json
import struct
import zlib
from collections.abc import Callable, Iterator

import numpy as np
from numpy.lib import format as npy

from bnode.posterior.export.export import Metadata
from bnode.posterior.export.pieces import Piece, fingerprint_of, literal, read_joined
from bnode.posterior.export.selection import DrawSelection
from bnode.posterior.storage.memo import Memo
from bnode.spec.dataset import Shape

METADATA_NAME = "__metadata__"

ZIP64_VERSION = 45
ZIP64_FIELD = 1
IN_ZIP64_FIELD = 0xFFFF_FFFF
CHECKSUM_FOLLOWS_DATA, UTF8_NAME = 1 << 3, 1 << 11
UNCOMPRESSED = 0
MIDNIGHT, FIRST_DAY_OF_1980 = 0, 0x21
ENTRY_START = struct.pack(
    "<5H",
    ZIP64_VERSION,
    CHECKSUM_FOLLOWS_DATA | UTF8_NAME,
    UNCOMPRESSED,
    MIDNIGHT,
    FIRST_DAY_OF_1980,
)

_checksums = Memo[int](capacity=8192)


def as_npz(excerpt: DrawSelection, metadata: Metadata) -> list[Piece]:
    text = io.BytesIO()
    np.save(text, np.array(json.dumps(metadata), dtype="<U"), allow_pickle=False)
    members = [_Member(METADATA_NAME, literal(text.getvalue()))]
    for name, shape in excerpt.shapes.items():
        members.append(_Member(name, _npy_header(shape, excerpt.dtype), excerpt.array(name)))
    body: list[Piece] = []
    directory, offset = [], 0
    for member in members:
        directory.append(member.directory_entry(offset))
        body += (entry := member.entry())
        offset += sum(piece.size_bytes for piece in entry)
    directory_bytes = sum(piece.size_bytes for piece in directory)
    return [*body, *directory, _end_records(len(members), offset, directory_bytes)]


class _Member:
    """Its CRC-32 is noted as its bytes go by. A reader that skipped some has them read for it."""

    def __init__(self, name: str, *contents: Piece) -> None:
        self._name, self._contents = f"{name}.npy".encode(), contents
        self._size = sum(piece.size_bytes for piece in contents)
        self._fingerprint = fingerprint_of(*(piece.fingerprint for piece in contents))

    def entry(self) -> list[Piece]:
        def descriptor(checksum: int) -> bytes:
            return b"PK\x07\x08" + struct.pack("<IQQ", checksum, self._size, self._size)

        extra = struct.pack("<HHQQ", ZIP64_FIELD, 16, 0, 0)
        header = b"PK\x03\x04" + self._fields(0, extra) + self._name + extra
        data = Piece(self._size, self._read, self._fingerprint)
        return [literal(header), data, self._with_checksum(descriptor)]

    def directory_entry(self, offset: int) -> Piece:
        def record(checksum: int) -> bytes:
            start = b"PK\x01\x02" + struct.pack("<H", ZIP64_VERSION)
            extra = struct.pack("<HHQQQ", ZIP64_FIELD, 24, self._size, self._size, offset)
            place = struct.pack("<10xI", IN_ZIP64_FIELD)  # No comment, disk or attributes.
            return start + self._fields(checksum, extra) + place + self._name + extra

        return self._with_checksum(record)

    def _fields(self, checksum: int, extra: bytes) -> bytes:
        sizes = IN_ZIP64_FIELD, IN_ZIP64_FIELD, len(self._name), len(extra)
        return ENTRY_START + struct.pack("<IIIHH", checksum, *sizes)

    def _with_checksum(self, record: Callable[[int], bytes]) -> Piece:
        def read(start: int, stop: int) -> Iterator[bytes]:
            yield record(_checksums.get(self._fingerprint, self._read_checksum))[start:stop]

        return Piece(len(record(0)), read, fingerprint_of(record(0), self._fingerprint))

    def _read(self, start: int, stop: int) -> Iterator[bytes]:
        whole, checksum = stop - start == self._size, 0
        for chunk in read_joined(self._contents, start, stop):
            checksum = zlib.crc32(chunk, checksum) if whole else 0
            yield chunk
        if whole:
            _checksums.put(self._fingerprint, checksum)

    def _read_checksum(self) -> int:
        checksum = 0
        for chunk in read_joined(self._contents, 0, self._size):
            checksum = zlib.crc32(chunk, checksum)
        return checksum


def _npy_header(shape: Shape, dtype: np.dtype) -> Piece:
    header = io.BytesIO()
    described = {"descr": dtype.str, "fortran_order": False, "shape": shape}
    npy.write_array_header_1_0(header, described)
    return literal(header.getvalue())


def _end_records(count: int, directory_offset: int, directory_bytes: int) -> Piece:
    """The zip64 end record, its locator, and the classic one. Padding is for unused fields."""
    totals = count, count, directory_bytes, directory_offset
    zip64_end = struct.pack("<HH8x4Q", ZIP64_VERSION, ZIP64_VERSION, *totals)
    capped = *[min(count, 0xFFFF)] * 2, directory_bytes, min(directory_offset, IN_ZIP64_FIELD)
    records = (
        b"PK\x06\x06" + struct.pack("<Q", len(zip64_end)) + zip64_end,
        b"PK\x06\x07" + struct.pack("<4xQI", directory_offset + directory_bytes, 1),
        b"PK\x05\x06" + struct.pack("<4xHHII2x", *capped),
    )
    return literal(b"".join(records))
