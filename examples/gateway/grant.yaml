allow:
  - capabilities: [files.read]
    resources: ["docs/**"]
expires: 1d
