"""A JSON document and its tensors in a safetensors file, under a checksum. No format version changes any of this."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from fusedmlp._utils.typing import Array

_DOCUMENT = "fusedmlp"  # the only key of the metadata: the library would write several in a random order
_CHECKSUM = "fusedmlp:sha256"
_OPENING = b'{"__metadata__":{"fusedmlp":"'  # of every file, after the 8 bytes of the header's length
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)
_RESTORE = "Copy or save it again"


def pack(document: Mapping[str, Any], tensors: Mapping[str, Array]) -> bytes:
    """Return the bytes of a file. The tensors must be contiguous, since the library reads their memory as it lies."""
    from safetensors.numpy import save

    text = json.dumps(document, allow_nan=False, separators=(",", ":"))
    checksum = np.frombuffer(_checksum(text, tensors), np.uint8)
    content: bytes = save({**tensors, _CHECKSUM: checksum}, {_DOCUMENT: text})
    return content


def unpack(path: str) -> tuple[str, dict[str, Array]]:
    """Return the document's text and the tensors, just as they were written, or say what has become of the file."""
    from safetensors import SafetensorError, safe_open

    with open(path, "rb") as raw:
        if not _OPENING.startswith(raw.read(8 + len(_OPENING))[8:]):
            raise ValueError(f"{path!r} is not a fusedmlp model file. fm.load reads only what fm.save wrote.")
    try:
        # The library checks the header against the file's size before it allocates anything. A mapped file
        # would crash the process if it were cut short meanwhile.
        with safe_open(path, "numpy", backend="pread") as file:
            metadata, tensors = file.metadata(), file.get_tensors()
    except (SafetensorError, *_MALFORMED) as error:
        raise ValueError(f"{path!r} is truncated, or was altered after it was saved. {_RESTORE}.") from error
    stored = tensors.pop(_CHECKSUM, np.empty(0))
    is_complete = list(metadata) == [_DOCUMENT] and stored.dtype == np.uint8
    if not is_complete or stored.tobytes() != _checksum(metadata[_DOCUMENT], tensors):
        raise ValueError(f"{path!r} was altered after it was saved: its checksum does not match. {_RESTORE}.")
    return metadata[_DOCUMENT], tensors


@contextmanager
def blaming(path: str) -> Iterator[None]:
    """Report whatever is refused inside as a fault of the file's content."""
    try:
        yield
    except _MALFORMED as error:
        raise ValueError(f"{path!r} is inconsistent, though its checksum matches: {error}") from error


def _checksum(text: str, tensors: Mapping[str, Array]) -> bytes:
    digest = hashlib.sha256(f"{text}\n".encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype.name} {','.join(map(str, tensor.shape))}\n".encode())
        digest.update(np.ascontiguousarray(tensor, tensor.dtype.newbyteorder("<")).reshape(-1).view(np.uint8).data)
    return digest.digest()
