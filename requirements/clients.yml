# For the tests: the oldest Python of ofa_client, what its example needs, a second model server, and npm.
channels: [conda-forge]
dependencies:
  - python=3.8
  - matplotlib-base
  - llama.cpp=9222=cpu*
  - nodejs=22
