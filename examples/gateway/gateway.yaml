upstreams:
  files:
    command: ../node_modules/.bin/mcp-server-filesystem files
    tools:
      read_text_file: {capability: files.read, resources: "{path}", read_only: true}
      list_directory: {capability: files.read, resources: "{path}", read_only: true}
      write_file: {capability: files.write, resources: "{path}", repeatable: true}
