"""Every command: its words, the function that runs it, and its line in the help."""

GROUPS = {
    "identity": "Enrol and list people and agents.",
    "key": "Replace and protect keys.",
    "authority": "Try authority files, offline.",
    "policy": "The tenant's rules on what needs whose approval.",
    "template": "Authority templates for packets to start from.",
    "destination": "Where notices go, so that people hear of what waits for them.",
    "trust": "The root public keys.",
}

COMMANDS = {
    # Getting started
    "up": ("service.up", "Run Temporal, the worker, the API and the pages here."),
    "sign-in": ("sign_in.sign_in", "Print a one-time link that signs you in to the pages."),
    "quickstart": ("quickstart.quickstart", "Set up two agents and files to edit."),
    "demo": ("demo.demo", "Run a whole handoff and six refusals on a throwaway stack."),
    "lab": ("lab.lab", "Run eight scenarios on a throwaway stack, and write their traces."),
    # A team
    "init": ("init.init", "Set a service up for a team: its keys, and its first admin."),
    "invite": ("joining.invite", "Print a one-time code or link for a person or an agent."),
    "invitations": ("joining.invitations", "List the links and codes that can still be used."),
    "uninvite": ("joining.uninvite", "End the open links and codes for a name."),
    "join": ("joining.join", "Make a key on this machine, and join a service with a code."),
    "destination set": ("destinations.set_destination", "Send notices by webhook, Slack or mail."),
    "destination list": ("destinations.list_destinations", "List them, with how each last fared."),
    "destination remove": ("destinations.remove_destination", "Stop sending notices to one."),
    # Identities and grants
    "identity add": ("identities.add_identity", "Make a key on this machine, and enrol it."),
    "identity new": ("identities.new_identity", "Make a key for an admin elsewhere to enrol."),
    "identity list": ("identities.list_identities", "List the tenant's people and agents."),
    "identity amend": ("identities.amend", "Change an identity's roles, groups and devices."),
    "key rotate": ("keys.rotate", "Replace an identity's key."),
    "key rotate-service": ("keys.rotate_service", "Replace the service's keys."),
    "key protect": ("keys.protect", "Encrypt a key with a passphrase."),
    "key device": ("keys.device", "Write the attestation key of this machine's TPM."),
    "grant": ("grants.grant", "Give an identity standing authority."),
    "grants": ("grants.list_grants", "List your grants, with what is left and when they end."),
    "renew": ("grants.renew", "Let a grant hold for longer."),
    "top-up": ("grants.top_up", "Add to a grant's budget."),
    "revoke": ("grants.revoke", "Stop a handoff, grant, identity or key, and all below it."),
    # The policy and templates
    "policy set": ("policy.set_policy", "Put a policy file in force."),
    "policy show": ("policy.show_policy", "Print the policy in force."),
    "policy explain": ("explain.explain", "Say which rule decides a packet or an action, and why."),
    "template set": ("templates.set_template", "Add a version of a template."),
    "template list": ("templates.list_templates", "List the templates."),
    "template show": ("templates.show_template", "Print a template."),
    # The sender
    "create": ("sender.create", "Create a handoff from a packet file."),
    "revise": ("sender.revise", "Replace a handoff's packet, which voids its approval."),
    "offer": ("sender.offer", "Offer an approved handoff that was created with --hold."),
    "verify": ("sender.verify", "Accept the result, and get the receipt."),
    "rework": ("sender.rework", "Send the result back, and offer the handoff again."),
    "cancel": ("sender.cancel", "End a handoff, in any open state."),
    "report-change": ("sources.report_change", "Say that a source of facts has a new revision."),
    "schema": ("schemas.schema", "Write the JSON Schema of a packet, or of another format."),
    # The approver
    "approve": ("approver.approve", "See what a handoff or action asks for, and sign that."),
    "request-changes": ("approver.request_changes", "Send it back to be revised."),
    "deny": ("approver.deny", "Turn it down for good."),
    # The receiver
    "claim": ("receiver.claim", "Claim an offer, which releases its context."),
    "accept": ("receiver.accept", "Check the chain, and become the owner."),
    "start": ("receiver.start", "Start work, which makes the authority live."),
    "complete": ("receiver.complete", "Return the result, which ends the authority."),
    "reject": ("receiver.reject", "Send an offer back to its sender."),
    "fail": ("receiver.fail", "Give up on accepted work."),
    "heartbeat": ("receiver.heartbeat", "Keep an agent's lease on claimed work."),
    # Escalation
    "escalate": ("escalation.escalate", "Hand it to the person who settles its disputes."),
    "resolve": ("escalation.resolve", "Reassign or extend an escalated handoff."),
    # Actions
    "actions": ("actions.list_actions", "List actions, newest first."),
    "settle": ("actions.settle", "Say what became of an action whose outcome is unknown."),
    # Reading and checking
    "list": ("reading.list_handoffs", "List handoffs, newest first."),
    "show": ("reading.show", "Show a handoff, a grant or an action; or a tree."),
    "work": ("work.work", "Show one job across its handoffs: its owner, and what is next."),
    "export": ("exports.export", "Write the record of a handoff, a tree, or all that match."),
    "audit": ("audit.audit", "Check the ledger against its log, or follow one pipeline."),
    "erase": ("exports.erase", "Erase an ended handoff's attachments."),
    "token": ("reading.token", "Print a token for reading over HTTP."),
    "verify-bundle": ("evidence.verify_bundle", "Check a bundle, offline."),
    "trust export": ("evidence.export_trust", "Write the trust file."),
    "authority check": ("authority.check_action", "Does an authority permit an action?"),
    "authority compare": ("authority.compare_files", "Does a child lie within its parent?"),
    # MCP
    "mcp": ("mcp.mcp", "Let an agent send and take handoffs over MCP."),
    "gateway": ("mcp.gateway", "Put the guard in front of other MCP servers."),
    "gateway-draft": ("mcp.gateway_draft", "Draft a gateway's bindings from its servers' tools."),
    "gateway-token": ("mcp.gateway_token", "Get an agent a token for a gateway."),
    # As separate processes
    "api": ("service.api", "Run only the API, against HANDOFF_TEMPORAL_ADDRESS."),
    "worker": ("service.worker", "Run only a worker, against HANDOFF_TEMPORAL_ADDRESS."),
    "doctor": ("doctor.doctor", "Check the ledger, the keys, Temporal and the rest."),
    "migrate": ("operating.migrate", "Bring the ledger's tables up to this release."),
    "move-ledger": ("operating.move_ledger", "Move this home's ledger to PostgreSQL."),
    "register-attributes": (
        "operating.register_attributes",
        "Add our search attributes to Temporal.",
    ),
}
