#%Module
# `ofa install` writes this file with the prefix and the version filled in.
set prefix {@PREFIX@}
set version $prefix/versions/@VERSION@

module-whatis "ofa: an AI assistant that runs your Slurm jobs from inside a sandbox"
proc ModulesHelp {} {
    puts stderr {In a project folder:
  ofa                    chat
  ofa --hpc "question"   one answer from the cluster's documentation
  ofa --serve            an OpenAI-compatible server, also for `from ofa_client import ask`
  ofa --help             everything else}
}

setenv OFA_ROOT $prefix
prepend-path PATH $version/bin
prepend-path PYTHONPATH $version/client
# For completion. Once the variable is set, its default no longer holds, so that is added too.
prepend-path XDG_DATA_DIRS $version/share
append-path XDG_DATA_DIRS /usr/local/share:/usr/share

if {[module-info mode load]} {
    puts stderr {Type `ofa` in a project's folder. `module help assistant` says more.}
}
