"""The folder of uploads. A data set enters and leaves it by one rename, so it is whole or absent.

A data set's folder is named by a hash of its name. Any text can then be a name, and the file
system itself refuses a second one, however many servers share the home.
"""

import errno
import fcntl
import hashlib
import re
import shutil
import tempfile
import unicodedata
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from bnode.data.arrays import DataError
from bnode.data.durability import opened, sync
from bnode.data.uploads.description import Description

ID_PATTERN = re.compile(r"ds-[0-9a-f]{12}")


@dataclass(frozen=True)
class UploadStore:
    root: Path

    def find(self, name_or_id: str) -> Path | None:
        """The folder of a data set, or None if there is no such upload."""
        if ID_PATTERN.fullmatch(name_or_id):
            found = (d.submission.name for d in self.readable() if d.submission.id == name_or_id)
            name_or_id = next(found, name_or_id)
        # A data set whose description cannot be read goes by the name of its folder.
        by_folder = (folder for folder in self.folders() if folder.name == name_or_id)
        folder = self._folder(name_or_id)
        return folder if folder.is_dir() else next(by_folder, None)

    def folders(self) -> list[Path]:
        return sorted(self.root.glob("[0-9a-f]" * 32))

    def readable(self) -> Iterator[Description]:
        for folder in self.folders():
            # One damaged data set must not stand in the way of the others.
            with suppress(DataError):
                yield Description.read(folder)

    def publish(self, made: Path, name: str) -> None:
        """Moves a finished folder into place, unless another has taken the name meanwhile."""
        for path in (*made.iterdir(), made):
            sync(path)
        try:
            made.rename(self._folder(name))
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
        sync(self.root)

    def withdraw(self, folder: Path, scratch: Path) -> None:
        """Takes a data set out at once. Its files are deleted with the scratch folder."""
        folder.rename(scratch / folder.name)
        sync(self.root)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder to work in. Its lock tells it from one that a killed server left behind."""
        self._scratch_root.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            with _locked(self._scratch_root):
                folder = Path(tempfile.mkdtemp(dir=self._scratch_root))
                stack.enter_context(_locked(folder))
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            yield folder

    def sweep(self) -> None:
        """Removes the scratch folders that nobody works in."""
        if not self._scratch_root.is_dir():
            return
        with _locked(self._scratch_root):
            folders = list(self._scratch_root.iterdir())
        for folder in folders:
            with suppress(BlockingIOError, FileNotFoundError), _locked(folder, fcntl.LOCK_NB):
                shutil.rmtree(folder, ignore_errors=True)

    @property
    def _scratch_root(self) -> Path:
        return self.root / "scratch"

    def _folder(self, name: str) -> Path:
        # macOS spells the accents in a file's name differently from a keyboard.
        spelling = unicodedata.normalize("NFC", name).encode(errors="backslashreplace")
        return self.root / hashlib.sha256(spelling).hexdigest()[:32]


@contextmanager
def _locked(folder: Path, flags: int = 0) -> Iterator[None]:
    with opened(folder) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX | flags)
        yield
