"""The options of custom operators."""

from collections.abc import Mapping
from typing import Any

from flatbuffers import flexbuffers


def read_custom_options(raw: bytes) -> Mapping[str, Any]:
    """Most custom operators store a flexbuffer map. The others have no options here, and read the bytes themselves."""
    try:
        root = flexbuffers.GetRoot(raw)
        return dict(root.AsMap.Value) if root.IsMap else {}
    except Exception:  # The library raises whatever it runs into on bytes that are not a flexbuffer.
        return {}
