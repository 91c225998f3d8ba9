"""The environment."""

from __future__ import annotations

from collections.abc import Mapping

from ofa.sandbox.context import Context
from ofa.sandbox.modules import LOADED_MARK
from ofa.sandbox.personal_files import KEY_VARIABLES, SETTINGS_VARIABLES
from ofa.sandbox.policy import BIND_VARIABLES
from ofa.sandbox.workbench import HOST_ONLY_VARIABLES

# Nothing here comes from a workbench. A job inherits it, and derives the same sandbox from it.
_KEPT = (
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
    "OFA_MODELS_JSON",
    "OFA_PROTECTED_PREFIXES",
    *BIND_VARIABLES,
    *SETTINGS_VARIABLES,
    *KEY_VARIABLES,
)
_FROM_PATHS = ("HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME", "OLLAMA_MODELS")


def from_slurm(environ: Mapping[str, str]) -> dict[str, str]:
    """In a job of ours: the variables that Slurm, its plug-ins and the site's prologs have added."""
    ours = (
        *_KEPT,
        *HOST_ONLY_VARIABLES,
        *_FROM_PATHS,
        "SLURM_OPEN_MODE",
        "TMPDIR",
        "PWD",
        "OLDPWD",
        "SHLVL",
        "_",
        "LC_CTYPE",
    )
    return {name: value for name, value in environ.items() if name not in ours and not name.startswith("OFA_")}


def submission_environment(context: Context) -> dict[str, str]:
    kept = {name: context.environ[name] for name in _KEPT if context.environ.get(name)}
    return {**kept, **context.paths.as_environment()}
