"""A program that checks one value against one schema, so that it can be killed if that takes long.

It reads [schema, value] and prints the first few faults, which quote nothing of the value.
"""

import json
import sys
from itertools import islice

from jsonschema import Draft202012Validator
from referencing import Registry

if __name__ == "__main__":
    schema, value = json.load(sys.stdin.buffer)
    validator = Draft202012Validator(schema, registry=Registry())  # an empty one fetches nothing
    faults = [
        f"it fails {'/'.join(map(str, each.absolute_schema_path))[-100:]}:"
        f" {json.dumps(each.validator_value)[:100]}"
        for each in islice(validator.iter_errors(value), 5)
    ]
    print(json.dumps(faults))
