# One handoff. Edit it freely: asking for more than the sender holds is refused, with the reason.
sender: triage
receiver: reviewer
goal: Review the lockfile for packages that are not pinned

# All that the receiver may do.
authority:
  allow:
    - capabilities: [repo.read]
      resources: ["repo://acme/shop/requirements.txt"]
  expires: 2h

# Any YAML or JSON. The receiver gets it once it has claimed the handoff.
context:
  lockfile: |
    flask==3.0.3
    requests
    pyyaml>=6
