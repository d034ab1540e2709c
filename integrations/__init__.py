"""Adapters that connect other systems to the service, through the Python client.

- `mcp`: an MCP server with tools to send and take handoffs.
- `gateway`: an MCP proxy that guards another server's tools.
- `openai_agents`, `google_adk`, `langgraph`, `pydantic_ai`: agent frameworks, on the shared code
  in `teams`.
- `claude`: hooks that guard Claude Code's own tools.
- `temporal`: handoffs from your own workflows.
- `open_context`: keeps an `async with` block open between requests.
- `git_files`: how every file tool treats git's own files.
"""
