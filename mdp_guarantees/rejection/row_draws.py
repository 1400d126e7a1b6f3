"""Random draws that belong to a row, so that asking about it twice gives the same answer."""

from collections import Counter
from collections.abc import Iterator
from hashlib import blake2b
from typing import Any

import numpy as np
from scipy import sparse


def row_uniforms(X: Any, key: bytes) -> np.ndarray:
    """Return one uniform draw in (0, 1) per row, from a hash of the row under a random key.

    Reseeding a generator at each call would give every one-row query the same draw. Repeats of a
    row within a call are numbered, so that they too get independent draws.
    """
    seen: Counter[bytes] = Counter()
    digests = bytearray()
    for row in _row_bytes(X):
        digest = blake2b(row, key=key, digest_size=16).digest()
        seen[digest] += 1
        digests += blake2b(digest + seen[digest].to_bytes(8), digest_size=8).digest()
    return ((np.frombuffer(digests, dtype="<u8") >> 12) + 0.5) / 2**52


def _row_bytes(X: Any) -> Iterator[bytes]:
    if sparse.issparse(X):
        X = X.tocsr()
        for start, end in zip(X.indptr[:-1], X.indptr[1:], strict=True):
            yield X.indices[start:end].astype("<i8").tobytes() + X.data[start:end].tobytes()
        return
    for row in X if isinstance(X, list | tuple) else np.asarray(X):
        values = np.asarray(row)
        numeric = values.dtype.kind in "biuf"
        yield values.astype("<f8").tobytes() if numeric else repr(values.tolist()).encode()
