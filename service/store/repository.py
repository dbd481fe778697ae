"""Models and their versions, laid out as keys of a store."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile

from service import logs
from service.errors import ServiceError
from service.store.folder import FolderStore
from service.store.interface import Item, Store

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")
EXAMPLE = "digits"

_MODEL_KEY = re.compile(r"(?P<name>[^/]+)(?:/(?P<version>[0-9]{1,18})/model)?\.tflite")
_EXAMPLE_STORE = FolderStore(Path(__file__).parents[1] / "example")


@dataclass(frozen=True)
class Stored:
    """One version of a model, as the store holds it."""

    name: str
    version: int
    key: str
    size: int
    labels_key: str | None
    #: Changes when the model or its labels do.
    stamp: str
    example: bool = False


def require_name(name: str) -> None:
    if not NAME.fullmatch(name):
        rule = "up to 128 letters, digits, dots, hyphens and underscores, starting with a letter or a digit"
        raise ServiceError(422, "invalid_name", f'"{name[:200]}" is not a model name; use {rule}')


class Repository:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._ignored: set[str] = set()

    def models(self) -> dict[str, dict[int, Stored]]:
        """Every version of every model or, while there is none, the example."""
        found: dict[str, dict[int, Stored]] = {}
        listed = list(self._parse(self._store.list())) or self._parse(_EXAMPLE_STORE.list(), example=True)
        for stored in listed:
            found.setdefault(stored.name, {}).setdefault(stored.version, stored)
        return found

    def versions(self, name: str) -> dict[int, Stored]:
        if name == EXAMPLE:
            return self.models().get(name, {})
        return {stored.version: stored for stored in reversed(self._files(name))}

    def fetch(self, stored: Stored, key: str, destination: Path) -> None:
        (_EXAMPLE_STORE if stored.example else self._store).fetch(key, destination)

    def add(self, name: str, source: Path) -> int:
        """Store a file under a version number that this name has never had."""
        claimed = [key.rpartition("/")[2] for key in self._store.list(f".versions/{name}/")]
        used = [int(number) for number in claimed if number.isdecimal()] + [s.version for s in self._files(name)]
        version = max(used, default=0) + 1
        while not (self._claim(name, version) and self._store.create(f"{name}/{version}/model.tflite", source)):
            version += 1
        return version

    def delete(self, name: str, version: int | None) -> None:
        # Oldest first: an interruption must not bring an old version back into service.
        for stored in sorted(self._files(name), key=lambda stored: stored.version):
            if version in (None, stored.version):
                self._claim(name, stored.version)
                self._store.delete(stored.key)
                if "/" in stored.key:
                    self._store.delete(_labels_keys(name, stored.key)[0])

    def _claim(self, name: str, version: int) -> bool:
        """A claim outlives its version, so that no replica gives the number out again."""
        with NamedTemporaryFile() as empty:
            return self._store.create(f".versions/{name}/{version}", Path(empty.name))

    def _files(self, name: str) -> list[Stored]:
        items = self._store.list(f"{name}/") | self._store.list(f"{name}.")
        if f"{name}.tflite" in items:
            items |= self._store.list("labels.txt")
        return [stored for stored in self._parse(items) if stored.name == name]

    def _parse(self, items: Mapping[str, Item], example: bool = False) -> Iterator[Stored]:
        """A version's folder comes before a loose file, which is also version 1."""
        for key in sorted(items, reverse=True):
            if not key.endswith(".tflite") or key.startswith("."):
                continue
            match = _MODEL_KEY.fullmatch(key)
            if match and NAME.fullmatch(name := match["name"]):
                labels = next((candidate for candidate in _labels_keys(name, key) if candidate in items), None)
                stamp = f"{key} {items[key].stamp} {labels and items[labels].stamp}"
                yield Stored(name, int(match["version"] or 1), key, items[key].size, labels, stamp, example)
            elif key not in self._ignored:
                self._ignored.add(key)
                advice = f"name it NAME.tflite or NAME/VERSION/model.tflite, where NAME matches {NAME.pattern}"
                logs.warning("a file in the store is not served", file=key, advice=advice)


def _labels_keys(name: str, key: str) -> list[str]:
    if "/" in key:
        return [key.removesuffix("model.tflite") + "labels.txt", f"{name}/labels.txt"]
    return [f"{name}.labels.txt", "labels.txt"]
