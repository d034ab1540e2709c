"""The supplier register. Run it to change Acme's record, and to report the change."""

import json
from pathlib import Path
from typing import Any

from handoff_workbench.client import BlockingClient

FILE = Path("register.json")
SOURCE = "crm/acme"


def record() -> dict[str, Any]:
    first = {"revision": 1, "account": "PT50-0001"}
    return json.loads(FILE.read_text()) if FILE.exists() else first


if __name__ == "__main__":
    revision = record()["revision"] + 1
    with BlockingClient("crm") as crm:
        crm.report_change(SOURCE, str(revision))
    FILE.write_text(json.dumps({"revision": revision, "account": f"PT50-{revision:04}"}))
    print(f"Acme has a new bank account, in revision {revision}")
