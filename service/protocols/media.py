"""Which format a body is in, and which the client wants back."""

import re
from functools import lru_cache

from service.codecs.binary import NPY, NPZ, RAW
from service.errors import ServiceError
from service.inference.call import JSON, Message

IMAGE = b"image/*"

_ALIASES = {
    **{kind: kind for kind in (JSON, NPY, NPZ, RAW)},
    b"application/npy": NPY,
    b"application/npz": NPZ,
    b"application/zip": NPZ,
    b"text/json": JSON,
    **dict.fromkeys((b"image/jpeg", b"image/jpg", b"image/png"), IMAGE),
}
#: What tools send when their user did not say.
_UNSPECIFIED = (b"", b"application/x-www-form-urlencoded", b"text/plain")
_MAGIC = {b"\x93NUMPY": NPY, b"PK\x03\x04": NPZ, b"\xff\xd8\xff": IMAGE, b"\x89PNG": IMAGE}


def body_format(message: Message) -> bytes:
    declared = message.headers.get(b"content-type", b"").partition(b";")[0].strip().lower()
    if declared in _ALIASES:
        return _ALIASES[declared]
    if declared in _UNSPECIFIED:
        return next((kind for magic, kind in _MAGIC.items() if message.body.startswith(magic)), JSON)
    known = b", ".join([JSON, NPY, NPZ, RAW, b"image/jpeg", b"image/png"]).decode()
    advice = f"send the data as the body itself (curl --data-binary), as one of {known}"
    raise ServiceError(
        415, "unsupported_media_type", f'Content-Type "{declared.decode("latin-1")}" is not read; {advice}'
    )


@lru_cache(maxsize=64)
def reply_format(accept: bytes) -> bytes:
    """The most preferred of the formats that exist here, or else JSON."""
    best, best_weight = JSON, 0.0
    for offer in accept.lower().split(b","):
        kind = _ALIASES.get(offer.partition(b";")[0].strip(), IMAGE)
        stated = re.search(rb";\s*q=([01](?:\.[0-9]*)?)", offer)
        weight = float(stated[1]) if stated else 1.0
        if kind != IMAGE and weight > best_weight:
            best, best_weight = kind, weight
    return best
