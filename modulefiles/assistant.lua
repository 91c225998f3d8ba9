-- `ofa install` writes this file with the prefix filled in.
local prefix = [==[@PREFIX@]==]

whatis("ofa: an AI assistant that runs your Slurm jobs from inside a sandbox")
help([[
In a project folder:
  ofa                    chat
  ofa --hpc "question"   one answer from the cluster's documentation
  ofa --serve            an OpenAI-compatible server, also for `from ofa_client import ask`
  ofa --help             everything else
]])

prepend_path("PATH", pathJoin(prefix, "bin"))
prepend_path("PYTHONPATH", pathJoin(prefix, "client"))
setenv("OFA_ROOT", prefix)
