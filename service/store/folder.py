"""A store in a folder, which several servers may share."""

import os
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from service.store.interface import Item

_INCOMING = ".incoming"
_ABANDONED_AFTER = 600
#: No key of the layout has more parts, and the bound ends any loop of links.
_DEPTH = 3


class FolderStore:
    def __init__(self, root: str | Path) -> None:
        self.root = Path(root).absolute()

    def list(self, prefix: str = "") -> dict[str, Item]:
        folder, slash, start = prefix.rpartition("/")
        return dict(self._walk(folder + slash, start))

    def _walk(self, folder: str, start: str = "") -> Iterator[tuple[str, Item]]:
        try:
            entries = [entry for entry in os.scandir(self.root / folder) if entry.name.startswith(start)]
        except (FileNotFoundError, NotADirectoryError):
            return
        for entry in entries:
            key = folder + entry.name
            # One unreadable entry, such as lost+found, must not hide the others.
            with suppress(FileNotFoundError, PermissionError):
                if os.path.isfile(entry):
                    status = entry.stat()
                    yield key, Item(status.st_size, f"{status.st_size}-{status.st_mtime_ns}-{status.st_ino}")
                elif os.path.isdir(entry) and key.count("/") < _DEPTH - 1 and key != _INCOMING:
                    yield from self._walk(f"{key}/")

    def fetch(self, key: str, destination: Path) -> None:
        shutil.copyfile(self.root / key, destination)

    def create(self, key: str, source: Path) -> bool:
        target, incoming = self.root / key, self.root / _INCOMING
        incoming.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(incoming)
        partial = incoming / secrets.token_hex(8)
        try:
            shutil.copyfile(source, partial)
            _sync(partial)
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                os.link(partial, target)  # Unlike a rename, this never replaces a file.
            except FileExistsError:
                return False
        finally:
            partial.unlink(missing_ok=True)
        for folder in Path(key).parents:
            _sync(self.root / folder)
        return True

    def delete(self, key: str) -> None:
        path = self.root / key
        with suppress(FileNotFoundError):
            path.unlink()
            _sync(path.parent)
        with suppress(OSError):
            for folder in Path(key).parents[:-1]:
                (self.root / folder).rmdir()


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _remove_abandoned(incoming: Path) -> None:
    for path in incoming.iterdir():
        with suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime > _ABANDONED_AFTER:
                path.unlink()
