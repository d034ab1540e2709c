# The standing authority that both agents were given. A handoff must lie within its sender's.
# After an edit, give it again: handoff grant triage grant.yaml
allow:
  - capabilities: [repo.read, repo.comment]
    resources: ["repo://acme/shop/**"]
budget: {calls: 200}
expires: 30d
depth: 1  # how many further links may follow; 0 would allow no handoff
