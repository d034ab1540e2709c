"""The tree, against public vectors and against RFC 9162's own definition."""

import base64
import hashlib
import json
from contextlib import nullcontext
from functools import cache

import pytest

from handoff_workbench.core.base.errors import InvalidInput, NotVerified
from handoff_workbench.core.crypto import merkle
from handoff_workbench.core.crypto.keys import PrivateKey
from handoff_workbench.core.evidence.checkpoint import Checkpoint, open_checkpoint

from ...tenant import SERVICE
from ..test_signatures import VECTORS, needs_vectors

ORIGIN = "handoff-workbench/acme/0123456789abcdef"
NOTE = Checkpoint(ORIGIN, 7, bytes(32)).signed_by(SERVICE)


def cases(kind):
    found = json.loads((VECTORS / f"merkle-{kind}.json").read_text())
    assert len(found) == 98
    for case in found:
        hashes = {
            k: base64.b64decode(v) for k, v in case.items() if k.startswith(("root", "leafH"))
        }
        proof = [base64.b64decode(each or "") for each in case["proof"] or ()]
        yield case | hashes, proof, pytest.raises(NotVerified) if case["wantErr"] else nullcontext()


@needs_vectors
def test_the_public_inclusion_cases():
    for case, proof, outcome in cases("inclusion"):
        with outcome:
            merkle.verify_inclusion(
                case["leafHash"], case["leafIdx"], case["treeSize"], proof, case["root"]
            )


@needs_vectors
def test_the_public_consistency_cases():
    for case, proof, outcome in cases("consistency"):
        with outcome:
            merkle.verify_consistency(
                case["size1"], case["root1"], case["size2"], case["root2"], proof
            )


@cache
def by_the_rfc(start, stop):
    if stop - start == 1:
        return hashlib.sha256(b"\0%d" % start).digest()
    middle = start + max(2**n for n in range(20) if 2**n < stop - start)
    return hashlib.sha256(b"\1" + by_the_rfc(start, middle) + by_the_rfc(middle, stop)).digest()


def test_every_proof_holds_for_every_size_up_to_300_and_fails_one_place_over():
    tree, nodes = merkle.Frontier(), {}
    hash_of = cache(lambda leaves: merkle.hash_of(leaves, nodes))
    for size in range(1, 301):
        nodes |= tree.append(merkle.leaf_hash(b"%d" % (size - 1)))
        root = by_the_rfc(0, size)
        assert tree.root == root
        for n in range(size):
            included = list(map(hash_of, merkle.inclusion_path(n, size)))
            grown = list(map(hash_of, merkle.consistency_path(n + 1, size)))
            merkle.verify_inclusion(by_the_rfc(n, n + 1), n, size, included, root)
            merkle.verify_consistency(n + 1, by_the_rfc(0, n + 1), size, root, grown)
            assert len(included) <= size.bit_length()
            with pytest.raises(NotVerified):
                merkle.verify_inclusion(by_the_rfc(n + 1, n + 2), n, size, included, root)
            with pytest.raises(NotVerified):
                merkle.verify_consistency(n + 1, by_the_rfc(1, n + 2), size, root, grown)


def test_a_checkpoint_needs_both_signatures_and_ignores_a_witnesss():
    witnessed = NOTE + "\u2014 witness.example AAAAAAAAAAAA\n"
    assert open_checkpoint(witnessed, ORIGIN, [SERVICE.public]) == Checkpoint(ORIGIN, 7, bytes(32))
    *text, plain, composite = NOTE.splitlines(keepends=True)
    stranger = SERVICE.public.replace(log_key=PrivateKey.generate("Ed25519").public)
    for note, origin, keys in [
        ("".join([*text, plain]), ORIGIN, SERVICE.public),
        ("".join([*text, composite]), ORIGIN, SERVICE.public),
        (NOTE.replace("\n7\n", "\n6\n"), ORIGIN, SERVICE.public),
        (NOTE, "another", SERVICE.public),
        (NOTE, ORIGIN, stranger),
    ]:
        with pytest.raises(NotVerified):
            open_checkpoint(note, origin, [keys])


def test_a_checkpoint_that_is_cut_short_or_oversized_gets_a_clear_error():
    for end in range(len(NOTE)):
        with pytest.raises((InvalidInput, NotVerified), match=r"cut short|both of the service's"):
            open_checkpoint(NOTE[:end], ORIGIN, [SERVICE.public])
    with pytest.raises(InvalidInput, match="limit of 64 KiB"):
        open_checkpoint(NOTE * 20, ORIGIN, [SERVICE.public])
