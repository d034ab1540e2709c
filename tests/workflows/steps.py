async def finish(live, handoff, steps):
    for by, verb in steps:
        handoff = await live.do(live.tenant.signing(by, verb, handoff))
    return handoff
