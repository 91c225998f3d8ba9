# For the tests: the oldest Python of ofa_client, a second OpenAI-compatible server, and npm.
channels: [conda-forge]
dependencies:
  - python=3.8
  - llama.cpp=9222=cpu*
  - nodejs=22
