"""A JSON document and its tensors in a safetensors file, under a checksum. No format version changes any of this."""

import hashlib
import json
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, BinaryIO, NoReturn

import numpy as np

from fusedmlp._utils.typing import Array

_DOCUMENT = "fusedmlp"  # the only key of the metadata: the library would write several in a random order
_CHECKSUM = "fusedmlp:sha256"
_OPENING = b'{"__metadata__":{"fusedmlp":"'
_LENGTH_BYTES = 8
_MOST_HEADER_BYTES = 100_000_000  # safetensors' own limit
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)

_FOREIGN = "is not a fusedmlp model file. fm.load reads only what fm.save wrote"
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
        try:
            # The library checks the header against the file's size before it allocates anything. A mapped file
            # would crash the process if it were cut short meanwhile.
            with safe_open(path, "numpy", backend="pread") as file:
                metadata, names = file.metadata() or {}, file.keys()
                is_ours = _DOCUMENT in metadata or _CHECKSUM in names
                tensors = {name: file.get_tensor(name) for name in names} if is_ours else {}
        except (SafetensorError, *_MALFORMED):
            raise ValueError(f"{path!r} {_diagnosis(raw)}.") from None
    if not is_ours:
        raise ValueError(f"{path!r} {_FOREIGN}, and this holds some other program's tensors.")
    stored = tensors.pop(_CHECKSUM, np.empty(0))
    is_complete = list(metadata) == [_DOCUMENT] and stored.dtype == np.uint8
    if not is_complete or stored.tobytes() != _checksum(metadata[_DOCUMENT], tensors):
        raise ValueError(f"{path!r} was altered after it was saved: its checksum does not match. {_RESTORE}.")
    return metadata[_DOCUMENT], tensors


def parse(text: str) -> Any:
    """Read strict JSON."""

    def refuse(word: str) -> NoReturn:
        raise ValueError(f"{word} is not JSON")

    return json.loads(text, parse_constant=refuse)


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


def _diagnosis(file: BinaryIO) -> str:
    """Say what is wrong with a file that the library cannot read."""
    size, start = os.fstat(file.fileno()).st_size, file.read(_LENGTH_BYTES + len(_OPENING))
    length, opening = int.from_bytes(start[:_LENGTH_BYTES], "little"), start[_LENGTH_BYTES:]
    truncated, altered = f"is truncated: it ends after {size:,} bytes", "was altered after it was saved"
    if len(opening) < len(_OPENING):
        could_be_ours = _OPENING.startswith(opening) and length <= _MOST_HEADER_BYTES
        return f"{truncated}. {_RESTORE}" if could_be_ours else _FOREIGN
    if sum(found != wanted for found, wanted in zip(opening, _OPENING, strict=True)) > 2:
        return _FOREIGN
    file.seek(_LENGTH_BYTES)
    header = file.read(min(length, size, _MOST_HEADER_BYTES)).decode("latin-1")
    return f"{truncated}. {_RESTORE}" if _is_cut(header, length, size) else f"{altered}: it is malformed. {_RESTORE}"


def _is_cut(header: str, length: int, size: int) -> bool:
    """Tell a file that ends early from one whose header has been changed to claim more than there is."""
    try:
        entries, end = json.JSONDecoder().raw_decode(header)
        tensors = [entry for name, entry in entries.items() if name != "__metadata__"]
        by_offset = max(entry["data_offsets"][1] for entry in tensors)
        by_shape = sum(math.prod(map(float, entry["shape"])) * _item_bytes(entry["dtype"]) for entry in tensors)
        return by_offset == by_shape and not header[end:].strip(" ") and size < _LENGTH_BYTES + length + by_offset
    except _MALFORMED:
        return size < _LENGTH_BYTES + length


def _item_bytes(dtype: str) -> int:
    return 1 if dtype == "BOOL" else int(dtype[1:]) // 8
