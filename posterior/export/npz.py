"""Draws as an npz: a zip of npy files, uncompressed, so that every offset is known beforehand.

A download needs its length before its first byte, and must be able to start at any byte.
`zipfile` can do neither, and zipstream-ng knows the length but always starts at the beginning. So
`zipfile` only encodes the headers and the directory, and the arrays are spliced in between them.
"""

import copy
import io
import json
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
from numpy.lib import format as npy

from bnode.posterior.export.export import Metadata
from bnode.posterior.export.pieces import Piece, fingerprint_of, joined, known_checksums, literal
from bnode.posterior.export.selection import DrawSelection

METADATA_NAME = "__metadata__"
# From PKWARE's APPNOTE, sections 4.4.4 and 4.3.9: a flag, and the record that it announces.
CHECKSUM_FOLLOWS_DATA = 1 << 3
DESCRIPTOR, DESCRIPTOR_SIGNATURE = struct.Struct("<4sIQQ"), b"PK\x07\x08"


def as_npz(selected: DrawSelection, metadata: Metadata) -> list[Piece]:
    """One npy file for each parameter, after one with the metadata as JSON."""
    np.save(text := io.BytesIO(), np.array(json.dumps(metadata), dtype="<U"), allow_pickle=False)
    files = {METADATA_NAME: literal(text.getvalue())}
    for name, shape in selected.shapes.items():
        described = {"descr": selected.dtype.str, "fortran_order": False, "shape": shape}
        npy.write_array_header_1_0(header := io.BytesIO(), described)
        files[name] = joined([literal(header.getvalue()), selected.array(name)])

    pieces: list[Piece] = []
    members, offset = [], 0
    for name, content in files.items():
        member = zipfile.ZipInfo(f"{name}.npy")
        member.flag_bits, member.header_offset = CHECKSUM_FOLLOWS_DATA, offset
        member.file_size = member.compress_size = content.size_bytes
        members.append(member)
        entry = (
            literal(member.FileHeader(zip64=True)),
            Piece(content.size_bytes, partial(_read_noting_crc32, content), content.fingerprint),
            _record(partial(_descriptor, content.size_bytes), [content]),
        )
        pieces += entry
        offset += sum(piece.size_bytes for piece in entry)
    return [*pieces, _record(partial(_directory, members, offset), list(files.values()))]


def _record(encode: Callable[..., bytes], contents: Sequence[Piece]) -> Piece:
    """A zip record that `encode` makes from the CRC-32 of each of `contents`, once it is read."""

    def read(start: int, stop: int) -> Iterator[bytes]:
        yield encode(*map(_crc32, contents))[start:stop]

    blank = encode(*[0] * len(contents))
    return Piece(len(blank), read, fingerprint_of(blank, joined(contents).fingerprint))


def _descriptor(size_bytes: int, checksum: int) -> bytes:
    return DESCRIPTOR.pack(DESCRIPTOR_SIGNATURE, checksum, size_bytes, size_bytes)


def _directory(members: Sequence[zipfile.ZipInfo], offset: int, *checksums: int) -> bytes:
    """The central directory and end records of an archive whose members end at `offset`."""
    with zipfile.ZipFile(end := _FileEnd(offset), "w") as archive:
        for member, checksum in zip(map(copy.copy, members), checksums, strict=True):
            member.CRC = checksum
            archive.filelist.append(member)
    return end.getvalue()


class _FileEnd(io.BytesIO):
    """Stands for a file of which the first `offset` bytes are written already."""

    def __init__(self, offset: int) -> None:
        self._offset = offset

    def tell(self) -> int:
        return self._offset + super().tell()

    def seek(self, *_: int) -> int:
        raise io.UnsupportedOperation


def _read_noting_crc32(content: Piece, start: int, stop: int) -> Iterator[bytes]:
    whole, checksum = stop - start == content.size_bytes, 0
    for chunk in content.read(start, stop):
        checksum = zlib.crc32(chunk, checksum) if whole else 0
        yield chunk
    if whole:
        known_checksums(content.fingerprint).crc32 = checksum


def _crc32(content: Piece) -> int:
    """Only a download that skipped part of the content has to read it for its checksum."""
    known = known_checksums(content.fingerprint)
    if known.crc32 is None:
        checksum = 0
        for chunk in content.read(0, content.size_bytes):
            checksum = zlib.crc32(chunk, checksum)
        known.crc32 = checksum
    return known.crc32
