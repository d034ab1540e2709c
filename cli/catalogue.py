"""Every command: its words, the function that runs it, and its line in the help."""

GROUPS = {
    "identity": "Enrol and list people and agents.",
    "authority": "Try authority files, offline.",
    "trust": "The root public keys.",
}

COMMANDS = {
    # Getting started
    "up": ("service.up", "Run Temporal, the worker and the API on this machine."),
    "quickstart": ("quickstart.quickstart", "Set up two agents and files to edit."),
    "demo": ("demo.demo", "Run a whole handoff and six refusals on a throwaway stack."),
    # Identities and grants
    "identity add": ("registry.add_identity", "Make a key on this machine, and enrol it."),
    "identity new": ("registry.new_identity", "Make a key for an admin elsewhere to enrol."),
    "identity list": ("registry.list_identities", "List the tenant's people and agents."),
    "grant": ("registry.grant", "Give an identity standing authority."),
    "grants": ("registry.list_grants", "List the grants that you hold, gave or answer for."),
    # The sender
    "create": ("sender.create", "Create a handoff from a packet file."),
    "revise": ("sender.revise", "Replace a handoff's packet, which voids its approval."),
    "offer": ("sender.offer", "Offer an approved handoff that was created with --hold."),
    "verify": ("sender.verify", "Accept the result, and get the receipt."),
    "cancel": ("sender.cancel", "End a handoff, in any open state."),
    # The approver
    "approve": ("approver.approve", "See what a handoff asks for, and sign exactly that."),
    "request-changes": ("approver.request_changes", "Send it back to be revised."),
    "deny": ("approver.deny", "Turn it down for good."),
    # The receiver
    "claim": ("receiver.claim", "Claim an offer, which releases its context."),
    "accept": ("receiver.accept", "Check the chain, and become the owner."),
    "start": ("receiver.start", "Start work, which makes the authority live."),
    "complete": ("receiver.complete", "Return the result, which ends the authority."),
    "reject": ("receiver.reject", "Send an offer back to its sender."),
    "fail": ("receiver.fail", "Give up on accepted work."),
    # Reading and checking
    "list": ("reading.list_handoffs", "List handoffs, newest first."),
    "show": ("reading.show", "Show a handoff and its timeline."),
    "export": ("reading.export", "Write a handoff's bundle."),
    "token": ("reading.token", "Print a token for reading over HTTP."),
    "verify-bundle": ("evidence.verify_bundle", "Check a bundle, offline."),
    "trust export": ("evidence.export_trust", "Write the trust file."),
    "authority check": ("authority.check_action", "Does an authority permit an action?"),
    "authority compare": ("authority.compare_files", "Does a child lie within its parent?"),
    # As separate processes
    "api": ("service.api", "Run only the API, against HANDOFF_TEMPORAL_ADDRESS."),
    "worker": ("service.worker", "Run only a worker, against HANDOFF_TEMPORAL_ADDRESS."),
}
