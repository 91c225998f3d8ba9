"""The OpenAI API and MCP, over HTTP."""
