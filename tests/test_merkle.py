import json
from hashlib import sha256
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wmledger.integrity import merkle
from wmledger.integrity.merkle import Frontier
from wmledger.model.errors import IntegrityError

VECTORS = Path(__file__).resolve().parents[2] / "shared" / "vectors" / "merkle-vectors.json"
LEAVES = [merkle.leaf_hash(b"%d" % n) for n in range(300)]
quick = settings(derandomize=True, max_examples=60, deadline=None, database=None)


def split(leaves):
    k = 1
    while 2 * k < len(leaves):
        k *= 2
    return k, leaves[:k], leaves[k:]


def slow_root(leaves):
    if len(leaves) < 2:
        return leaves[0] if leaves else sha256().digest()
    _, left, right = split(leaves)
    return sha256(b"\x01" + slow_root(left) + slow_root(right)).digest()


def slow_inclusion(index, leaves):
    if len(leaves) == 1:
        return []
    k, left, right = split(leaves)
    if index < k:
        return [*slow_inclusion(index, left), slow_root(right)]
    return [*slow_inclusion(index - k, right), slow_root(left)]


def slow_consistency(old, leaves, whole=True):
    if old == len(leaves):
        return [] if whole else [slow_root(leaves)]
    k, left, right = split(leaves)
    if old <= k:
        return [*slow_consistency(old, left, whole), slow_root(right)]
    return [*slow_consistency(old - k, right, False), slow_root(left)]


def subtrees(leaves):
    """Only complete subtrees can be looked up, as in a database."""
    nodes = {(level, index): node for level, index, node in Frontier().extend(leaves, 0)}
    return lambda level, index: nodes[level, index]


@quick
@given(st.lists(st.integers(0, 50), max_size=6), st.integers(0, 4))
def test_a_frontier_grown_in_any_batches_gives_the_slow_root_and_every_subtree(batches, min_level):
    frontier, found = Frontier(), []
    for count in batches:
        frontier = Frontier(frontier.size, frontier.pack())
        found += frontier.extend(LEAVES[frontier.size : frontier.size + count], min_level)
        assert frontier.root() == slow_root(LEAVES[: frontier.size])
    assert frontier.size == sum(batches)
    assert sorted(found) == [
        (level, index, slow_root(LEAVES[index << level : (index + 1) << level]))
        for level in range(min_level, 10)
        for index in range(frontier.size >> level)
    ]


@pytest.mark.parametrize(("size", "length"), [(0, 32), (1, 0), (3, 32), (4, 33), (-1, 32)])
def test_a_frontier_of_the_wrong_length_is_refused(size, length):
    with pytest.raises(IntegrityError):
        Frontier(size, bytes(length))


@pytest.mark.parametrize("size", range(1, 36))
def test_every_proof_equals_the_slow_one_and_verifies(size):
    leaves = LEAVES[:size]
    subtree, root = subtrees(leaves), slow_root(leaves)
    assert merkle.root(size, subtree) == root
    for index in range(size):
        proof = merkle.inclusion_proof(index, size, subtree)
        assert proof == slow_inclusion(index, leaves)
        merkle.verify_inclusion(leaves[index], index, size, proof, root)
    for old in range(size + 1):
        proof = merkle.consistency_proof(old, size, subtree)
        assert proof == (slow_consistency(old, leaves) if old else [])
        merkle.verify_consistency(old, slow_root(leaves[:old]), size, root, proof)


def spoiled(hashes):
    yield [*hashes, bytes(32)]
    for at, node in enumerate(hashes):
        for replacement in ([bytes(32)], [node + b"x"], []):
            yield hashes[:at] + replacement + hashes[at + 1 :]


@quick
@given(st.integers(1, 300), st.integers(0, 299))
def test_any_spoiled_hash_is_caught(size, index):
    index %= size
    leaves, old = LEAVES[:size], index + 1
    for hashes in spoiled([leaves[index], slow_root(leaves), *slow_inclusion(index, leaves)]):
        leaf, root, *proof = hashes if len(hashes) > 1 else [*hashes, b""]
        with pytest.raises(IntegrityError):
            merkle.verify_inclusion(leaf, index, size, proof, root)
    for hashes in spoiled([slow_root(leaves[:old]), slow_root(leaves), *slow_consistency(old, leaves)]):
        old_root, root, *proof = hashes if len(hashes) > 1 else [*hashes, b""]
        with pytest.raises(IntegrityError):
            merkle.verify_consistency(old, old_root, size, root, proof)


def test_a_proof_fits_no_other_index_or_old_size():
    leaves = LEAVES[:13]
    root, path, link = slow_root(leaves), slow_inclusion(5, leaves), slow_consistency(5, leaves)
    for other in set(range(-1, 15)) - {5}:
        with pytest.raises(IntegrityError):
            merkle.verify_inclusion(leaves[5], other, 13, path, root)
        with pytest.raises(IntegrityError):
            merkle.verify_consistency(other, slow_root(leaves[:5]), 13, root, link)


def test_the_empty_tree_has_one_root():
    empty = sha256().digest()
    assert merkle.root(0, subtrees([])) == empty
    merkle.verify_consistency(0, empty, 0, empty, [])
    for old_root, size, root in [(LEAVES[0], 1, LEAVES[0]), (LEAVES[0], 0, LEAVES[0]), (empty, 0, LEAVES[0])]:
        with pytest.raises(IntegrityError):
            merkle.verify_consistency(0, old_root, size, root, [])


@pytest.mark.skipif(not VECTORS.exists(), reason="the shared vectors are not here")
def test_published_vectors():
    vectors = json.loads(VECTORS.read_bytes())["merkle"]
    leaves = [merkle.leaf_hash(bytes.fromhex(entry)) for entry in vectors["entries"]]
    subtree = subtrees(leaves)
    for level, row in enumerate(vectors["perfect_subtree_hashes_by_level"]):
        assert [subtree(level, index).hex() for index in range(len(row))] == row
    assert [merkle.root(size, subtree).hex() for size in range(9)] == vectors["roots_by_size"]
    for case in vectors["inclusion"]:
        proof = merkle.inclusion_proof(case["index"], case["size"], subtree)
        assert [node.hex() for node in proof] == case["proof"]
    for case in vectors["consistency"]:
        proof = merkle.consistency_proof(case["old_size"], case["new_size"], subtree)
        assert [node.hex() for node in proof] == case["proof"]
