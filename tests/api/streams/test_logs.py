"""A line that repeats is written once, and then with a count."""

import io
import json
import logging
from contextlib import closing

import pytest

from handoff_workbench.monitoring import logs


@pytest.fixture
def written():
    log, out = logging.Logger("test"), io.StringIO()
    with closing(logs.CountingHandler(out)) as handler:
        handler.setFormatter(logs._Json())
        log.addHandler(handler)
        yield log, handler, lambda: out.getvalue().splitlines()


def counts(lines):
    return [(each["message"], each.get("repeated")) for each in map(json.loads, lines())]


def test_a_repeat_is_counted_until_it_stops(written):
    log, handler, lines = written
    for times in (1_000, 5, 0, 2):
        for _ in range(times):
            log.error("No %s", "files")
        handler.write_counts()
    assert [count for _, count in counts(lines)] == [None, 999, 5, None, 1]


def test_a_count_has_the_time_at_which_it_is_written(written):
    log, handler, lines = written
    for _ in range(2):
        log.handle(logging.makeLogRecord({"levelno": logging.ERROR, "created": 0}))
    log.info("Later")
    handler.write_counts()
    first, later, count = (json.loads(each)["time"] for each in lines())
    assert first < later <= count


def test_distinct_lines_and_the_record_of_commands_are_all_written(written):
    log, _, lines = written
    for name in ("ana", "omar"):
        log.warning("The login of %s is refused", name)
        log.warning("refused", extra={"about": {"signer": name}})
        log.info("approve")
    for error in (KeyError(), OSError()):
        log.error("Failed", exc_info=error)
    assert len(lines()) == 8


def test_text_has_the_count_too_and_closing_writes_it(written):
    log, handler, lines = written
    handler.setFormatter(logs._Text())
    for _ in range(3):
        log.warning("No files")
    handler.close()
    ends = [each.partition(" ")[2] for each in lines()]
    assert ends == ["WARNING No files", "WARNING No files repeated=2"]


def test_many_distinct_lines_lose_no_count_and_take_bounded_memory(written):
    log, handler, lines = written
    for number in range(2_500):
        log.warning("Again")
        log.warning(f"Line {number}")
    assert len(handler._repeats) <= logs._MOST_REMEMBERED
    handler.close()
    assert sum(count or 1 for _, count in counts(lines)) == 5_000


def test_a_warning_about_each_of_many_things_is_counted_after_the_first_hundred(written):
    log, handler, lines = written
    for number in 3 * [*range(2_000)]:
        log.warning("Cannot process %s yet", number)
        log.error(f"Accept failed\nsocket: {number}")
    log.warning("Something else")
    assert len(lines()) == 201
    handler.close()
    assert sum(count or 1 for _, count in counts(lines)) == 12_001
