"""Gather the bytecode of all that ofa imports, in the order of import, for sitecustomize.py."""

import marshal
import pkgutil
import sys
import sysconfig
from importlib import import_module
from importlib.machinery import ExtensionFileLoader, ModuleSpec, SourceFileLoader
from pathlib import Path

from sitecustomize import IMAGE, LAUNCHER

ON_THE_HOST = (
    *("runpy", "locale", "ofa.common", "ofa.cli", "ofa.config", "ofa.storage", "ofa.listener"),
    *("ofa.sandbox", "ofa.slurm", "ofa.host"),
)
# This includes the libraries that ofa's modules import only when a function is called.
IN_THE_IMAGE = (
    *("ofa.knowledge", "onnxruntime", "tokenizers", "rapidfuzz", "chromadb"),
    *("ofa.app", "ofa.ui", "ofa.model", "ofa.agent", "httpcore", "ofa.checks", "ofa.serve"),
)


def import_all(names: tuple[str, ...]) -> dict[str, ModuleSpec]:
    """Import the modules and all of ofa's submodules, and return the spec of every module loaded so far."""
    for name in names:
        package = import_module(name)
        for module in pkgutil.walk_packages(getattr(package, "__path__", ()), f"{name}.") if "ofa." in name else ():
            import_module(module.name)
    specs = (vars(module).get("__spec__") for module in list(sys.modules.values()) if hasattr(module, "__dict__"))
    return {
        spec.name: spec
        for spec in specs
        if isinstance(spec, ModuleSpec) and type(spec.loader) in (SourceFileLoader, ExtensionFileLoader)
    }


def write_bundle(bundle: Path, specs: dict[str, ModuleSpec]) -> None:
    """Write the modules' bytecode in the format that sitecustomize.Bundle reads."""
    codes = {name: Path(spec.cached).read_bytes() if spec.cached else b"" for name, spec in specs.items()}
    index, bytes_left = {}, sum(map(len, codes.values()))
    for name, code in codes.items():
        relative = str(Path(specs[name].origin or "").relative_to(sys.base_prefix))
        index[name] = (relative, -bytes_left if code else 0, len(code) - bytes_left or None)
        bytes_left -= len(code)
    bundle.write_bytes(b"".join([marshal.dumps(index), *codes.values()]))


if __name__ == "__main__":
    packages = Path(sysconfig.get_path("purelib"))
    launcher = import_all(ON_THE_HOST)
    write_bundle(packages / LAUNCHER, launcher)
    write_bundle(
        packages / IMAGE, {name: spec for name, spec in import_all(IN_THE_IMAGE).items() if name not in launcher}
    )
