"""The commands, by subject. `cli.catalogue` lists them.

Only the module of the command that runs is imported, so its imports decide how fast that starts.
`authority`, `bundles` and `schemas` work offline and do not import the HTTP client. Only `demo`,
`mcp` and `service` import the server.
"""
