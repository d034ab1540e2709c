"""A bundle that is read in chunks, and kept on disk, is checked as one in memory is."""

import json
import random

import pytest

from handoff_workbench.cli.render.bundle_check import report_lines
from handoff_workbench.cli.render.long_output import Members, long_columns, print_long_json
from handoff_workbench.cli.render.output import columns
from handoff_workbench.client import InvalidInput, NotVerified
from handoff_workbench.client._local import scratch
from handoff_workbench.client._local.bundle_files import load_bundle
from handoff_workbench.client._local.scratch import DiskScratch
from handoff_workbench.core.base import limits
from handoff_workbench.core.base.errors import HandoffError
from handoff_workbench.core.evidence.bundle import read_bundle
from handoff_workbench.core.evidence.bundle_check import check_export
from handoff_workbench.core.identity.trust import Trust

from ...make_vectors import FOLDER
from ...stored.test_stored import GOLDEN, stored

TEXT = (FOLDER / "good-tree.json").read_text()
TRUST = Trust.model_validate_json((FOLDER / "trust.json").read_bytes())
VECTORS = [it for it in sorted(FOLDER.rglob("*.json")) if it.stem not in ("cases", "trust")]


@pytest.fixture(autouse=True)
def _nothing_stays_in_memory(monkeypatch):
    monkeypatch.setattr(scratch, "CACHED", 1)


def chunked(text, size=997):
    return (text[at : at + size] for at in range(0, len(text), size))


def on_disk(text, trust=TRUST):
    disk = DiskScratch()
    return check_export(read_bundle(chunked(text), disk), trust, scratch=disk)


def in_memory(text, trust):
    return check_export(read_bundle(text), trust)


def verdict(check, text, trust):
    try:
        return list(report_lines(check(text, trust)))
    except NotVerified as error:
        return str(error)


@pytest.mark.parametrize("path", VECTORS, ids=lambda it: str(it.relative_to(FOLDER)))
def test_each_vector_gets_the_same_report_or_failure(path):
    text = path.read_text()
    trust = Trust.model_validate_json(path.with_name("trust.json").read_bytes())
    assert verdict(on_disk, text, trust) == verdict(in_memory, text, trust)


@pytest.mark.parametrize("version", GOLDEN)
def test_a_stored_bundle_passes(version):
    assert on_disk(stored(version, "bundle.json"), Trust.of(GOLDEN[version]["trust"])).receipts


def test_the_order_of_keys_the_encoding_and_the_ends_of_chunks_do_not_matter(tmp_path):
    data, whole = json.loads(TEXT), read_bundle(TEXT)
    backwards = json.dumps(dict(reversed(data.items())), separators=(",", ":"))
    assert on_disk(backwards).checkpoint
    assert read_bundle(chunked(backwards, 1)) == whole
    for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-32"):
        (file := tmp_path / "bundle.json").write_text(TEXT, encoding, newline="\r\n")
        assert load_bundle(file, DiskScratch()).digest == whole.digest


def test_a_file_that_is_cut_short_or_goes_on_says_so():
    text, dice = TEXT.strip(), random.Random(0)
    ends = [*dice.sample(range(len(text)), 10), *range(len(text) - 8, len(text)), 0]
    for damaged in (*(text[:end] for end in ends), text + text, text[:-1] + ",}"):
        with pytest.raises(InvalidInput, match=r"^not JSON, or cut short: line [\d,]+: "):
            read_bundle(chunked(damaged))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda it: it["entries"].pop(), "check 8"),
        (lambda it: it["entries"].insert(1, it["entries"].pop(2)), "check [258]"),
        (lambda it: it["entries"].append(it["entries"][-1]), "check 5"),
        (lambda it: it["log"]["inclusions"].reverse(), "check 8"),
        (lambda it: it["receipts"].popitem(), "check 8"),
        (lambda it: it["entries"][3].update(more=1), r"damaged: entries\[3\]: more: is not"),
        (lambda it: it["log"]["inclusions"][2].update(proof=[]), r"inclusions\[2\]: not in normal"),
        (lambda it: it["receipts"].update(x={}), "damaged: receipts: .* is not a handoff's id"),
        (lambda it: it.update(attachments=[]), "damaged: not in normal form"),
        (lambda it: it.update({"log.inclusions": []}), "damaged: .*is not a known key"),
        (lambda it: it.update({f"k{n}": n for n in range(50)}), "damaged: .*is not a known key"),
        (lambda it: it.pop("seal"), "damaged: seal: is required"),
    ],
)
def test_a_file_that_is_spliced_or_reordered_fails(change, words):
    change(data := json.loads(TEXT))
    with pytest.raises(NotVerified, match=words):
        on_disk(json.dumps(data))


def test_a_key_that_appears_twice_is_refused_at_every_level():
    data = json.loads(text := json.dumps(json.loads(TEXT)))
    receipt = json.dumps(dict([data["receipts"].popitem()]))[1:-1]
    for before, twice in [
        ("{", '"entries": []'),
        ('"log": {', '"inclusions": []'),
        ('"receipts": {', receipt),
        ('"entries": [{', '"events": []'),
    ]:
        with pytest.raises(InvalidInput, match="appears twice"):
            on_disk(text.replace(before, f"{before}{twice},", 1))


def test_nesting_is_counted_from_the_top_of_the_file():
    def nested(levels):
        attachment = f'{{"salt": "{"a" * 22}", "content": {"[" * levels}{"]" * levels}}}'
        return TEXT.replace("{", f'{{"attachments": [{attachment}],', 1)

    assert read_bundle(chunked(nested(limits.NESTING - 3))).attachments
    for levels in (limits.NESTING - 2, 100_000):
        with pytest.raises(InvalidInput, match="nested deeper than the limit"):
            read_bundle(chunked(nested(levels)))


def test_long_output_looks_like_any_other(capsys):
    rows = [("a", 100, "x\n"), ("longer", 1, "")]
    assert list(long_columns(iter(rows), DiskScratch())) == columns(rows, indent="  ")
    data = {"list": [{"a": ["\x1b\n", {}]}, 1], "object": {"é": [2], "b": None}, "none": []}
    lazy = {"list": iter(data["list"]), "object": Members(data["object"].items()), "none": iter([])}
    print_long_json(lazy | {"plain": data})
    assert capsys.readouterr().out == json.dumps(data | {"plain": data}, indent=2) + "\n"


def test_a_value_without_an_end_is_refused_at_the_limit(monkeypatch):
    monkeypatch.setattr(limits, "JSON_VALUE_BYTES", 64 * limits.KIB)
    chunks = iter(['{"entries": ["', *["x" * 1024] * 1000])
    with pytest.raises(InvalidInput, match="larger than the limit of 64 KiB"):
        read_bundle(chunks)
    assert len(list(chunks)) > 800


def test_a_full_disk_is_not_called_a_failed_check():
    disk = DiskScratch()
    disk.run("PRAGMA max_page_count = 10")
    with pytest.raises(HandoffError, match=r"disk is full\. Set TMPDIR") as raised:
        read_bundle(TEXT, disk)
    assert not isinstance(raised.value, NotVerified)
