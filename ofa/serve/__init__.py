"""The HTTP server of `ofa --serve`: the OpenAI API and MCP. Runs in the agent's container."""
