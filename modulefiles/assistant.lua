-- `ofa install` writes this file with the prefix and the version filled in.
local prefix = [==[@PREFIX@]==]
local version = pathJoin(prefix, "versions/@VERSION@")

whatis("ofa: an AI assistant that runs your Slurm jobs from inside a sandbox")
help([[
In a project folder:
  ofa                    chat
  ofa --hpc "question"   one answer from the cluster's documentation
  ofa --serve            an OpenAI-compatible server, also for `from ofa_client import ask`
  ofa --help             everything else
]])

setenv("OFA_ROOT", prefix)
prepend_path("PATH", pathJoin(version, "bin"))
prepend_path("PYTHONPATH", pathJoin(version, "client"))
-- For completion. Once the variable is set, its default no longer holds, so that is added too.
prepend_path("XDG_DATA_DIRS", pathJoin(version, "share"))
append_path("XDG_DATA_DIRS", "/usr/local/share:/usr/share")

if mode() == "load" then
    LmodMessage("Type `ofa` in a project's folder. `module help assistant` says more.")
end
