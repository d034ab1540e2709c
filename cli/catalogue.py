"""The table of commands: each one's name, the function that runs it, and its one-line help."""

GROUPS = {
    "identity": "Enrol, list and change people and agents.",
    "key": "Replace, revoke and protect keys.",
    "authority": "Test authority files, offline.",
    "policy": "Manage the policy, which says who must approve what.",
    "template": "Manage the authority templates that packets can start from.",
    "destination": "Manage where notices are sent.",
    "trust": "Export the root public keys.",
}

COMMANDS = {
    # Getting started
    "up": ("service.up", "Run the service locally: Temporal, a worker, the API and the web UI."),
    "sign-in": ("sign_in.sign_in", "Print a one-time link that signs you in to the web UI."),
    "quickstart": ("quickstart.quickstart", "Enrol two example agents and write starter files."),
    "demo": ("demo.demo", "Run a whole handoff and six refusals on a temporary service."),
    "lab": ("lab.lab", "Run eight scenarios on a temporary service and write their traces."),
    # A team
    "init": ("init.init", "Set up a service for a team: its keys and its first admin."),
    "invite": ("joining.invite", "Invite a person or an agent with a one-time code or link."),
    "invitations": ("joining.invitations", "List the invitations that can still be used."),
    "uninvite": ("joining.uninvite", "Withdraw the unused invitations for a name."),
    "join": ("joining.join", "Create a key on this machine and join a service with a code."),
    "destination set": ("destinations.set_destination", "Send notices by webhook, Slack or email."),
    "destination list": (
        "destinations.list_destinations",
        "List destinations and last deliveries.",
    ),
    "destination remove": ("destinations.remove_destination", "Remove a destination for notices."),
    # Identities and grants
    "identity add": ("identities.add_identity", "Create a key on this machine and enrol it."),
    "identity new": ("identities.new_identity", "Create a key for a remote admin to enrol."),
    "identity list": ("identities.list_identities", "List the tenant's people and agents."),
    "identity amend": ("identities.amend", "Change an identity's roles, groups and devices."),
    "key rotate": ("keys.rotate", "Replace an identity's key."),
    "key revoke": ("keys.revoke_key", "Revoke one key and the open work that depends on it."),
    "key new-service": ("service_keys.new_service", "Generate new keys for the service."),
    "key rotate-service": ("service_keys.rotate_service", "Switch the service to its new keys."),
    "key protect": ("keys.protect", "Encrypt a private key with a passphrase."),
    "key device": ("keys.device", "Export the attestation key of this machine's TPM."),
    "grant": ("grants.grant", "Grant long-lived authority to a person or an agent."),
    "grants": ("grants.list_grants", "List your grants, with their remaining budget and expiry."),
    "renew": ("grants.renew", "Extend a grant's expiry."),
    "top-up": ("grants.top_up", "Add to a grant's budget."),
    "revoke": ("grants.revoke", "Revoke a handoff, grant or identity, and all below it."),
    # The policy and templates
    "policy set": ("policy.set_policy", "Replace the tenant's policy with a policy file."),
    "policy show": ("policy.show_policy", "Print the current policy."),
    "policy explain": ("explain.explain", "Explain which rule decides a packet or an action."),
    "template set": ("templates.set_template", "Add a template, or a new version of one."),
    "template list": ("templates.list_templates", "List the newest version of each template."),
    "template show": ("templates.show_template", "Print a template."),
    # The sender
    "create": ("sender.create", "Create a handoff from a packet file."),
    "revise": ("sender.revise", "Replace a handoff's packet. This voids its approval."),
    "offer": ("sender.offer", "Offer an approved handoff that was created with --hold."),
    "verify": ("sender.verify", "Accept a handoff's result and get the receipt."),
    "rework": ("sender.rework", "Send the result back and offer the handoff again."),
    "cancel": ("sender.cancel", "Cancel a handoff in any open state."),
    "report-change": ("sources.report_change", "Report a new revision of a source of facts."),
    "schema": ("schemas.schema", "Print the JSON Schema of a packet or another signed format."),
    # The approver
    "approve": ("approver.approve", "Review a handoff or an action, then approve it."),
    "request-changes": ("approver.request_changes", "Ask the sender to revise a handoff."),
    "deny": ("approver.deny", "Deny a handoff or an action. This is final."),
    # The receiver
    "claim": ("receiver.claim", "Claim an offered handoff, which releases its context to you."),
    "accept": ("receiver.accept", "Check a claimed handoff's chain and become its owner."),
    "start": ("receiver.start", "Start work on a handoff, which activates its authority."),
    "complete": ("receiver.complete", "Return a handoff's result, which ends its authority."),
    "reject": ("receiver.reject", "Send an offered handoff back to its sender."),
    "fail": ("receiver.fail", "Report that you cannot finish an accepted handoff."),
    "heartbeat": ("receiver.heartbeat", "Renew an agent's lease on a claimed handoff."),
    # Escalation
    "escalate": (
        "escalation.escalate",
        "Escalate a handoff to the person who resolves its disputes.",
    ),
    "resolve": ("escalation.resolve", "Reassign or extend an escalated handoff."),
    # Actions
    "actions": ("actions.list_actions", "List actions, newest first."),
    "reports": ("actions.list_reports", "List the calls that guards decided locally."),
    "settle": ("actions.settle", "Record the outcome of an action whose outcome is unknown."),
    # Reading and checking
    "list": ("reading.list_handoffs", "List handoffs, newest first."),
    "show": ("reading.show", "Show a handoff, a grant, an action or a delegation tree."),
    "work": ("work.work", "Show one piece of work: its handoffs, owner and next step."),
    "export": ("exports.export", "Export the record of a handoff, a tree or a search."),
    "audit": ("audit.audit", "Check the ledger, or one pipeline, against the audit log."),
    "erase": ("exports.erase", "Erase the attachments of a handoff, grant or action."),
    "token": ("reading.token", "Print a read-only token for the HTTP API."),
    "verify-bundle": ("evidence.verify_bundle", "Verify an exported bundle, offline."),
    "trust export": ("evidence.export_trust", "Export the trust file."),
    "authority check": ("authority.check_action", "Check that an authority permits an action."),
    "authority compare": ("authority.compare_files", "Check that a child is within its parent."),
    # MCP
    "mcp": ("mcp.mcp", "Run an MCP server through which an agent sends and takes handoffs."),
    "gateway": ("mcp.gateway", "Run a proxy that guards the tools of other MCP servers."),
    "gateway-draft": ("mcp.gateway_draft", "Draft a gateway's bindings from its servers' tools."),
    "gateway-token": ("mcp.gateway_token", "Get a token with which an agent calls a gateway."),
    # As separate processes
    "api": ("service.api", "Run only the API and web UI, against HANDOFF_TEMPORAL_ADDRESS."),
    "worker": ("service.worker", "Run only a worker, against HANDOFF_TEMPORAL_ADDRESS."),
    "doctor": ("doctor.doctor", "Check the settings, ledger, keys and connections."),
    "migrate": ("operating.migrate", "Migrate the ledger's tables to this release."),
    "move-ledger": ("operating.move_ledger", "Move the ledger from SQLite to PostgreSQL."),
    "register-attributes": (
        "operating.register_attributes",
        "Register the service's search attributes in Temporal.",
    ),
}
