"""Where models are kept: a narrow interface of keys and files, and the layout of models over it."""

from service.store.folder import FolderStore
from service.store.interface import Store


def open_store(location: str) -> Store:
    """Called in each worker, after it has forked."""
    return FolderStore(location)
