import json
import re

from jsonschema import Draft202012Validator

from handoff_workbench.core.commands import COMMANDS
from handoff_workbench.core.encoding import from_base64


def validate(document, schema, value):
    Draft202012Validator(schema | {"components": document["components"]}).validate(value)


async def test_every_operation_is_described_and_every_example_fits_its_schema(live):
    document = (await live.http.get("/openapi.json")).json()
    named = set(re.findall(r"#/components/schemas/(\w+)", json.dumps(document)))
    assert named <= document["components"]["schemas"].keys()
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            assert operation["description"], path
            assert ("requestBody" in operation) == (method == "post")
            for part in filter(
                None, [operation.get("requestBody"), *operation["responses"].values()]
            ):
                (media,) = part["content"].values()
                validate(document, media.get("schema", {"type": "string"}), media["example"])


async def test_real_payloads_and_replies_fit_the_document(live):
    document, tenant = (await live.http.get("/openapi.json")).json(), live.tenant
    handoff = await tenant.reach("verified", context={"a": 1.5})
    await tenant.refused(tenant.signing("eve", "claim", handoff), "wrong_receiver")
    for verb in COMMANDS.keys() - {"create", "enrol", "grant", "set_policy"}:
        payload = json.loads(from_base64(tenant.signing("eve", verb, handoff).envelope.payload))
        validate(document, {"$ref": "#/components/schemas/Command"}, payload)
    for path, operations in document["paths"].items():
        if "get" in operations and path not in ("/v1/events", "/v1/commands/{digest}"):
            reply = await live.get("admin", path.format(handoff=handoff.id))
            (media,) = operations["get"]["responses"]["200"]["content"].values()
            validate(document, media["schema"], reply.json())
