"""`make fuzz`: atheris on one parser. Takes its name, a folder, and libFuzzer's flags."""

import json
import random
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["handoff_workbench"]):
    from handoff_workbench.core.authoring.documents import read_data
    from handoff_workbench.core.base.errors import HandoffError

    from . import parsers

ODD = [None, True, 0, -1, 1.5, 1e308, 2**53, "", " ", "*", "\0", "\ud800", "9" * 5000, [], {}, [[]]]
ODD += ["0000-01-01T00:00:00Z", "9999-12-31T23:59:59-23:59", "999999999d", "1e999 USD", "{{x}}"]


def mutated(data, most, seed):
    """Most changes of bytes end at the syntax. So every other one changes a value instead."""
    chance = random.Random(seed)
    with suppress(HandoffError):
        if chance.random() < 0.5:
            return json.dumps(changed(read_data(data, "file"), chance)).encode()[:most]
    return atheris.Mutate(data, most)


def changed(value, chance):
    if isinstance(value, dict | list) and value and chance.random() < 0.9:
        at = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
        if chance.random() < 0.05:
            del value[at]
        else:
            value[at] = changed(value[at], chance)
        return value
    if isinstance(value, str) and chance.random() < 0.6:
        given = value.encode(errors="replace")
        return atheris.Mutate(given, len(given) + 32).decode(errors="replace")
    return chance.choice([*ODD, [value], [value, value], {"a": value}])


if __name__ == "__main__":
    name, folder, *flags = sys.argv[1:]
    corpus = Path(folder, name)
    corpus.mkdir(parents=True, exist_ok=True)
    for number, sample in enumerate(parsers.samples(name)):
        (corpus / f"sample-{number}").write_bytes(sample)
    usual = [
        "-seed=1",
        "-max_total_time=60",
        "-timeout=10",
        "-max_len=40000",
        f"-artifact_prefix={corpus}-",
    ]
    atheris.Setup(
        [sys.argv[0], str(corpus), *usual, *flags],
        partial(parsers.parse, name),
        custom_mutator=mutated,
    )
    atheris.Fuzz()
