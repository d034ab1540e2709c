import json


async def finish(live, handoff, steps):
    for by, verb in steps:
        handoff = await live.do(live.tenant.sign(by, verb, handoff))
    return handoff


async def local_activities(workflow):
    """Return each local activity's name and result. One that failed has no result."""
    events = (await workflow.fetch_history()).events
    markers = (each.marker_recorded_event_attributes.details for each in events)
    return [
        (
            json.loads(details["data"].payloads[0].data)["activity_type"],
            json.loads(details["result"].payloads[0].data or "null")
            if "result" in details
            else None,
        )
        for details in markers
        if details
    ]


async def history_of(workflow):
    return b"".join(each.SerializeToString() for each in (await workflow.fetch_history()).events)


async def details_of(workflow):
    return (await workflow.query("__temporal_workflow_metadata")).current_details
