"""The encoding of the text files that people save, such as tables and specs."""

import chardet

# Among all of chardet's encodings, one accented letter fits dozens equally well.
ENCODINGS = "ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 cp1252"
DOS_END_OF_FILE = b"\x1a"


def detect_encoding(content: bytes) -> str | None:
    """The name of the Python codec that `content` is written in, or None if it is not text."""
    return chardet.detect(
        content.removesuffix(DOS_END_OF_FILE),
        max_bytes=len(content) + 1,
        include_encodings=ENCODINGS.split(),
        compat_names=False,
    )["encoding"]
