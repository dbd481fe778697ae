"""An immutable sparse vector. Changing one item copies a few small tuples and shares the rest with the original."""

from collections.abc import Iterator
from typing import Any, TypeAlias

_BITS = 5
_WIDTH = 1 << _BITS
_NO_CHILDREN = (None,) * _WIDTH

#: How far an index is shifted to pick a child of the root, and the root. None stands for an empty branch or item.
Trie: TypeAlias = tuple[int, Any]
EMPTY: Trie = (0, None)


def get(trie: Trie, index: int) -> Any:
    shift, branch = trie
    if index >> shift >= _WIDTH:
        return None
    while branch is not None and shift >= 0:
        branch, shift = branch[(index >> shift) % _WIDTH], shift - _BITS
    return branch


def put(trie: Trie, index: int, item: Any) -> Trie:
    shift, root = trie
    while index >> shift >= _WIDTH:
        shift, root = shift + _BITS, (root, *_NO_CHILDREN[1:])
    return shift, _put(root, shift, index, item)


def entries(trie: Trie, start: int = 0) -> Iterator[tuple[int, Any]]:
    """The items that are set from `start` on, each with its index, in order."""
    shift, root = trie
    return _entries(root, shift, 0, start)


def _put(branch: Any, shift: int, index: int, item: Any) -> Any:
    children, position = list(branch or _NO_CHILDREN), (index >> shift) % _WIDTH
    children[position] = _put(children[position], shift - _BITS, index, item) if shift else item
    return tuple(children)


def _entries(branch: Any, shift: int, origin: int, start: int) -> Iterator[tuple[int, Any]]:
    for position, child in enumerate(branch or ()):
        if child is None or origin + ((position + 1) << shift) <= start:
            continue
        if shift:
            yield from _entries(child, shift - _BITS, origin + (position << shift), start)
        else:
            yield origin + position, child
