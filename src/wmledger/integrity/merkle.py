"""The Merkle tree of RFC 6962, section 2.1.

Leaves count from 0. The perfect subtree (level, index) covers the leaves from `index << level` up to,
but not including, `(index + 1) << level`, and its hash never changes. Proofs list the lowest hash first.
A proof does not authenticate a size: take each size and its root together from a verified checkpoint.
"""

from collections.abc import Callable, Sequence
from hashlib import sha256

from wmledger.model.errors import IntegrityError

HASH_BYTES = 32
EMPTY_ROOT = sha256(b"").digest()

Subtree = Callable[[int, int], bytes]
"""Gives the hash of the perfect subtree at (level, index)."""


def leaf_hash(entry: bytes) -> bytes:
    return sha256(b"\x00" + entry).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right).digest()


class Frontier:
    """All that appending needs: one perfect subtree per 1 bit of the size, largest first."""

    __slots__ = ("_peaks", "size")

    def __init__(self, size: int = 0, packed: bytes = b"") -> None:
        if size < 0 or len(packed) != size.bit_count() * HASH_BYTES:
            raise IntegrityError(f"a frontier of {len(packed)} bytes does not fit a tree of size {size}")
        self.size = size
        self._peaks = [bytes(packed[at : at + HASH_BYTES]) for at in range(0, len(packed), HASH_BYTES)]

    def pack(self) -> bytes:
        return b"".join(self._peaks)

    def root(self) -> bytes:
        return _fold(self._peaks)

    def extend(self, leaves: Sequence[bytes], min_level: int) -> list[tuple[int, int, bytes]]:
        """Append leaf hashes. Returns (level, index, hash) of the subtrees completed, from `min_level` up."""
        completed: list[tuple[int, int, bytes]] = []
        unpaired = []
        row, first, level = list(leaves), self.size, 0
        while row:
            if level >= min_level:
                completed += [(level, index, node) for index, node in enumerate(row, first)]
            if first & 1:
                row.insert(0, self._peaks.pop())
            if len(row) & 1:
                unpaired.append(row.pop())
            row = [sha256(b"\x01" + row[at] + row[at + 1]).digest() for at in range(0, len(row), 2)]
            first >>= 1
            level += 1
        self._peaks += reversed(unpaired)
        self.size += len(leaves)
        return completed


def root(size: int, subtree: Subtree) -> bytes:
    if size < 0:
        raise IntegrityError(f"a tree cannot have size {size}")
    return _span_hash(0, size, subtree)


def inclusion_proof(index: int, size: int, subtree: Subtree) -> list[bytes]:
    _check_index(index, size)
    return _sibling_hashes(0, index, size, subtree)


def consistency_proof(old_size: int, size: int, subtree: Subtree) -> list[bytes]:
    _check_sizes(old_size, size)
    if old_size in (0, size):
        return []
    level, index = _last_peak(old_size)
    # With index 0 that peak is the old root, which the verifier already holds.
    seed = [subtree(level, index)] if index else []
    return seed + _sibling_hashes(level, index, size, subtree)


def verify_inclusion(leaf: bytes, index: int, size: int, proof: Sequence[bytes], root: bytes) -> None:
    """Check that the leaf hash is at `index` in the tree with this size and root."""
    _check_index(index, size)
    siblings = _siblings(0, index, size)
    _check_shape(proof, len(siblings), leaf, root)
    node = leaf
    for (start, _), sibling in zip(siblings, proof, strict=True):
        node = node_hash(sibling, node) if start < index else node_hash(node, sibling)
    if node != root:
        raise IntegrityError(f"the inclusion proof leads to root {node.hex()}, not {root.hex()}")


def verify_consistency(old_size: int, old_root: bytes, size: int, root: bytes, proof: Sequence[bytes]) -> None:
    """Check that the old tree is a prefix of the new one."""
    _check_sizes(old_size, size)
    if old_size in (0, size):
        _check_shape(proof, 0, old_root, root)
        old = old_root if old_size else EMPTY_ROOT
        new = old if old_size == size else root
    else:
        level, index = _last_peak(old_size)
        siblings = _siblings(level, index, size)
        _check_shape(proof, len(siblings) + bool(index), old_root, root)
        old, *path = proof if index else [old_root, *proof]
        new = old
        for (start, _), sibling in zip(siblings, path, strict=True):
            if start < old_size:
                old, new = node_hash(sibling, old), node_hash(sibling, new)
            else:
                new = node_hash(new, sibling)
    if old != old_root:
        raise IntegrityError(f"the first {old_size} entries have root {old.hex()}, not {old_root.hex()}")
    if new != root:
        raise IntegrityError(f"the consistency proof leads to root {new.hex()}, not {root.hex()}")


def _fold(peaks: Sequence[bytes]) -> bytes:
    if not peaks:
        return EMPTY_ROOT
    node = peaks[-1]
    for peak in reversed(peaks[:-1]):
        node = node_hash(peak, node)
    return node


def _span_hash(start: int, end: int, subtree: Subtree) -> bytes:
    """The hash of the node over leaves [start, end)."""
    peaks = []
    while start < end:
        level = (end - start).bit_length() - 1
        peaks.append(subtree(level, start >> level))
        start += 1 << level
    return _fold(peaks)


def _last_peak(size: int) -> tuple[int, int]:
    """The (level, index) of the smallest perfect subtree in the frontier of a non-empty tree."""
    level = (size & -size).bit_length() - 1
    return level, (size >> level) - 1


def _siblings(level: int, index: int, size: int) -> list[tuple[int, int]]:
    """The leaves [start, end) under each sibling on the way from a node to the root."""
    spans = []
    while 1 << level < size:
        start = (index ^ 1) << level
        if start < size:
            spans.append((start, min(start + (1 << level), size)))
        level, index = level + 1, index >> 1
    return spans


def _sibling_hashes(level: int, index: int, size: int, subtree: Subtree) -> list[bytes]:
    return [_span_hash(start, end, subtree) for start, end in _siblings(level, index, size)]


def _check_index(index: int, size: int) -> None:
    if not 0 <= index < size:
        raise IntegrityError(f"a tree of size {size} has no leaf {index}")


def _check_sizes(old_size: int, size: int) -> None:
    if not 0 <= old_size <= size:
        raise IntegrityError(f"a tree of size {size} cannot extend one of size {old_size}")


def _check_shape(proof: Sequence[bytes], length: int, *hashes: bytes) -> None:
    if len(proof) != length:
        raise IntegrityError(f"the proof should have {length} hashes, but has {len(proof)}")
    if any(len(node) != HASH_BYTES for node in (*proof, *hashes)):
        raise IntegrityError(f"every hash must be {HASH_BYTES} bytes long")
