"""Which variables cross between the host, Slurm and a job's workbench.

A job's wrapper runs unconfined, so it must inherit nothing that a workbench chose, such as LD_PRELOAD or a list of
binds. It gets an allowlist of the launcher's own variables, and derives the same sandbox from them. The variables that
a workbench exports travel as data, in the spool.
"""

from __future__ import annotations

from collections.abc import Mapping

from ofa.common.log import DEBUG_VARIABLE, NAME_VARIABLE
from ofa.sandbox.context import Context
from ofa.sandbox.modules import LOADED_MARK
from ofa.sandbox.personal_files import KEY_VARIABLES, SETTINGS_VARIABLES
from ofa.sandbox.policy import BIND_VARIABLES
from ofa.sandbox.workbench import HOST_ONLY_VARIABLES

_INHERITED = (
    "MODULESHOME",
    "MODULEPATH",
    "PATH",
    "LD_LIBRARY_PATH",
    "USER",
    "LOGNAME",
    "TZ",
    "SLURM_CONF",
    "SLURM_CONF_SERVER",
    "SLURM_SACK_SOCKET",
    "OFA_APPTAINER",
    LOADED_MARK,
    DEBUG_VARIABLE,
    NAME_VARIABLE,
    "OFA_MODELS_JSON",
    "OFA_PROTECTED_PREFIXES",
    *BIND_VARIABLES,
    *SETTINGS_VARIABLES,
    *KEY_VARIABLES,
)
_FROM_PATHS = ("HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME", "OLLAMA_MODELS")  # set by Paths.as_environment


def variables_from_slurm(environ: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that Slurm, its plug-ins and the site's prologs added to a wrapper's environment."""
    host_only = (
        *_INHERITED,
        *HOST_ONLY_VARIABLES,
        *_FROM_PATHS,
        "SLURM_CLUSTERS",
        "SLURM_OPEN_MODE",
        "TMPDIR",
        "PWD",
        "OLDPWD",
        "SHLVL",
        "_",
        "LC_CTYPE",
    )
    return {name: value for name, value in environ.items() if name not in host_only and not name.startswith("OFA_")}


def submission_environment(context: Context) -> dict[str, str]:
    """Return the whole environment of Slurm's commands, which the wrapper of each job inherits."""
    kept = {name: context.environ[name] for name in _INHERITED if context.environ.get(name)}
    return {**kept, **context.paths.as_environment()}
