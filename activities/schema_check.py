"""A program that checks values against schemas, so that it can be killed if one takes long.

For each line of [schema, value] it prints a line with the first few faults, which quote nothing
of the value.
"""

import json
import sys
from itertools import islice
from typing import Any

from jsonschema import Draft202012Validator
from referencing import Registry


def faults(schema: Any, value: Any) -> list[str]:
    try:
        validator = Draft202012Validator(schema, registry=Registry())  # so it fetches nothing
        return [
            f"it fails {'/'.join(map(str, each.absolute_schema_path))[-100:]}:"
            f" {json.dumps(each.validator_value)[:100]}"
            for each in islice(validator.iter_errors(value), 5)
        ]
    except (MemoryError, OSError):  # the machine's fault, so the check is tried again
        raise
    except Exception:
        return ["the packet's schema is broken"]


if __name__ == "__main__":
    for line in sys.stdin.buffer:
        print(json.dumps(faults(*json.loads(line))), flush=True)
