"""The site's settings, overridden by the user's file and then by environment variables."""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ofa.common import walltime
from ofa.common.errors import ConfigError, did_you_mean
from ofa.config.paths import Paths
from ofa.config.toml_files import read_toml, validate_table


class SiteSettings(NamedTuple):
    """The [site] table: what the cluster is called, and what the site protects or locks."""

    name: str = ""
    org: str = ""
    long_name: str = ""
    description: str = ""
    login_host: str = ""
    scratch: str = ""  # Paths.find reads this by itself, since the log starts before the settings are loaded
    protected_roots: tuple[str, ...] = ()
    locked: tuple[str, ...] = ()  # the keys, or whole tables, that users cannot change


class SchedulerSettings(NamedTuple):
    """The [scheduler] table: how the model's job is requested from Slurm, and how long it is kept."""

    kind: str = ""  # empty means Slurm if this machine has it
    partition: str = ""
    gres: str = "gpu:1"
    mem: str = ""
    ntasks_per_node: int = 0
    walltime: str = "00:30:00"
    account_discovery: str = ""
    extra_args: tuple[str, ...] = ()
    idle_minutes: float = 30.0
    linger_minutes: float = 2.0
    plugin_options: tuple[str, ...] = ()
    wrapper_mb: int = 128  # added to each job's memory on each node


class ModuleSettings(NamedTuple):
    """The [modules] table: the environment modules that ofa loads."""

    load: tuple[str, ...] = ()
    cuda_rhel8: str = ""
    cuda_rhel9: str = ""


class SandboxSettings(NamedTuple):
    """The [sandbox] table: what a workbench can see and reach."""

    software: str = "image"
    read_only: tuple[str, ...] = ()
    network: str = "none"
    pass_env: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()
    step_folders: tuple[str, ...] = ()
    allow_unguarded_pmix: bool = False


class Limits(NamedTuple):
    """The [limits] table: the most that the model may ask of Slurm. A user can only lower these."""

    partitions: tuple[str, ...] = ()  # empty allows every partition
    max_nodes: int = 16
    max_time: str = "24:00:00"
    max_gpus: int = 16
    max_active_jobs: int = 200
    max_node_hours_per_day: float = 1000.0
    max_jobs_per_day: int = 2000

    @property
    def max_minutes(self) -> float:
        return walltime.minutes(self.max_time) or math.inf


class ModelSettings(NamedTuple):
    """The [model] table: which model is used, and who serves it."""

    default: str = ""
    endpoint: str = ""
    endpoint_timeout: int = 120  # in seconds
    allow_shared_port: bool = False
    tested: tuple[str, ...] = ()


class WebSettings(NamedTuple):
    """The [web] table: whether the model has the web tools."""

    enabled: bool = True


class TrashSettings(NamedTuple):
    """The [trash] table: how long and how much the trash keeps."""

    days: float = 14.0
    max_gb: float = 20.0  # for each project
    max_copy_gb: float = 1.0
    ask_if_unavailable: bool = True


class Settings(NamedTuple):
    """All settings, with one field for each table of site.toml."""

    site: SiteSettings = SiteSettings()
    scheduler: SchedulerSettings = SchedulerSettings()
    modules: ModuleSettings = ModuleSettings()
    sandbox: SandboxSettings = SandboxSettings()
    limits: Limits = Limits()
    model: ModelSettings = ModelSettings()
    web: WebSettings = WebSettings()
    trash: TrashSettings = TrashSettings()
    mcp: Mapping[str, str] = {}  # each remote server's URL


_CHOICES = {
    "scheduler.kind": ("slurm", "none"),
    "sandbox.software": ("image", "host"),
    "sandbox.network": ("none", "host"),
}
_TIME_KEYS = ("scheduler.walltime", "limits.max_time")
_ABSOLUTE_PATH_KEYS = ("site.protected_roots", "sandbox.read_only", "sandbox.devices")
_ENVIRONMENT_OVERRIDES = {
    "OFA_PARTITION": ("scheduler", "partition"),
    "OFA_WALLTIME": ("scheduler", "walltime"),
    "OFA_GRES": ("scheduler", "gres"),
    "OFA_MODEL": ("model", "default"),
    "OFA_ENDPOINT": ("model", "endpoint"),
}


def load_settings(paths: Paths, environ: Mapping[str, str]) -> Settings:
    """Combine site.toml, the user's settings.toml and the environment.

    The site keeps the last word on locked keys, limits, protected roots, scratch, the shared port, plugin options and
    turning the web off.
    """
    site = Settings()
    if environ.get("OFA_SITE_TOML") or paths.site_toml.exists():
        site = overlay_settings(site, read_toml(paths.site_toml), paths.site_toml)
    settings = site
    user_file = paths.user_config / "settings.toml"
    if user_file.exists():
        settings = overlay_settings(settings, read_toml(user_file), user_file)
        _enforce_locks(site, settings, user_file, "Remove it from that file")
    for variable, (table, key) in _ENVIRONMENT_OVERRIDES.items():
        if environ.get(variable):
            settings = overlay_settings(settings, {table: {key: environ[variable]}}, variable)
            _enforce_locks(site, settings, variable, "Unset that variable")
    prefixes = environ.get("OFA_PROTECTED_PREFIXES", "").replace(",", ":").split(":")
    protected = (*site.site.protected_roots, *settings.site.protected_roots, *filter(None, prefixes))
    return settings._replace(
        site=settings.site._replace(scratch=site.site.scratch, protected_roots=tuple(dict.fromkeys(protected))),
        limits=_stricter_limits(site.limits, settings.limits, user_file),
        model=settings.model._replace(allow_shared_port=site.model.allow_shared_port),
        scheduler=settings.scheduler._replace(plugin_options=site.scheduler.plugin_options),
        web=WebSettings(site.web.enabled and settings.web.enabled),
    )


def overlay_settings(settings: Settings, tables: dict[str, Any], origin: object) -> Settings:
    """Return `settings` with the values of `tables` validated and applied. Errors name `origin` as the source."""
    tables = validate_table(tables, {name: {} for name in Settings._fields}, origin)
    changed = settings._asdict()
    servers = {**changed.pop("mcp"), **_parse_mcp_servers(tables.get("mcp", {}), origin)}
    for name, current in changed.items():
        entries = validate_table(tables.get(name, {}), current._field_defaults, origin, name)
        for key, value in entries.items():
            if problem := _validation_problem(f"{name}.{key}", value):
                full_stop = "" if problem.endswith("?") else "."
                raise ConfigError(f"{origin}: {name}.{key} = {value!r} {problem}{full_stop}")
        changed[name] = current._replace(**entries)
    return Settings(**changed, mcp=servers)


def _by_dotted_key(settings: Settings) -> dict[str, object]:
    tables = {name: table if name == "mcp" else table._asdict() for name, table in settings._asdict().items()}
    return {f"{name}.{key}": value for name, table in tables.items() for key, value in table.items()}


def _enforce_locks(site: Settings, settings: Settings, origin: object, fix: str) -> None:
    """Raise an error if a locked setting was changed.

    Ignoring the change instead could send the user's text to an endpoint that they did not choose.
    """
    site_values, locks = _by_dotted_key(site), ("site.locked", *site.site.locked)
    for key, value in _by_dotted_key(settings).items():
        if value != site_values.get(key) and {key, key.partition(".")[0], f"{key}.url"}.intersection(locks):
            locked_value = f" as {json.dumps(site_values[key])}" if key in site_values else ""
            raise ConfigError(f"{origin} changes {key}, which the site has locked{locked_value} (site.locked). {fix}.")


def _parse_mcp_servers(tables: dict[str, Any], origin: object) -> dict[str, str]:
    servers = {}
    for name, table in validate_table(tables, {name: {} for name in tables}, origin, "mcp").items():
        servers[name] = validate_table(table, {"url": ""}, origin, f"mcp.{name}").get("url", "")
        if not servers[name].startswith(("http://", "https://")):
            raise ConfigError(f'{origin}: [mcp.{name}] needs url = "https://HOST/mcp".')
    return servers


def _validation_problem(key: str, value: Any) -> str | None:
    """Return what is wrong with a setting's value, as the end of a sentence, or None if it is valid."""
    if key in _CHOICES and value not in _CHOICES[key]:
        return f"is not valid. Use {' or '.join(map(repr, _CHOICES[key]))}"
    if key == "site.locked":
        known = [*Settings._fields, *_by_dotted_key(Settings())]
        for name in (name for name in value if name not in known and not name.startswith("mcp.")):
            return f"names {name}, which is no setting. {did_you_mean(name, known).rstrip('.')}"
    if key in _TIME_KEYS and walltime.minutes(value) is None:
        return f"is not a time. Use {walltime.FORMS}"
    if key == "scheduler.mem" and not re.fullmatch(r"(?i)(\d+([KMGTP]i?B?)?)?", value.strip()):
        return 'is not a size. Use a whole number and a unit, such as "80G"'
    if key in _ABSOLUTE_PATH_KEYS and not all(map(os.path.isabs, value)):
        return "has a relative path. Start each with /"
    if key == "site.scratch" and value and not (value.startswith(("/", "$")) and "$" in value):
        return 'is not a folder of each user\'s own. Write it as "/scratch/$USER" or "$SCRATCH"'
    if key == "scheduler.plugin_options" and not all(re.fullmatch(r"--\w[\w-]*=?", name) for name in value):
        return 'is not valid. Write each as "--flag", or as "--name=" if it takes a value'
    if key == "model.endpoint_timeout" and not 0 < value <= 86400:
        return "is not valid. Give seconds, from 1 to 86400"
    if key == "model.endpoint" and value and not value.startswith(("http://", "https://")):
        return "is not a URL. Use the form http://HOST:PORT/v1"
    return None


def _stricter_limits(site: Limits, user: Limits, user_file: Path) -> Limits:
    """Return the lower of the site's and the user's value for each limit."""
    partitions = user.partitions or site.partitions
    if site.partitions:
        partitions = tuple(name for name in partitions if name in site.partitions)
        if not partitions:
            raise ConfigError(f"{user_file}: limits.partitions must be among the site's: {', '.join(site.partitions)}.")
    return Limits(
        partitions=partitions,
        max_nodes=min(site.max_nodes, user.max_nodes),
        max_time=min(site, user, key=lambda limits: limits.max_minutes).max_time,
        max_gpus=min(site.max_gpus, user.max_gpus),
        max_active_jobs=min(site.max_active_jobs, user.max_active_jobs),
        max_node_hours_per_day=min(site.max_node_hours_per_day, user.max_node_hours_per_day),
        max_jobs_per_day=min(site.max_jobs_per_day, user.max_jobs_per_day),
    )
