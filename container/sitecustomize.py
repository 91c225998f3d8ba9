"""Makes ofa's Python import from the bundles that bundle_modules.py wrote beside this file.

An import otherwise costs several lookups and an open, each a round trip on Lustre or through squashfuse.
zipimport would still open its archive for each module, and cannot serve packages that hold libraries.
"""

import gc
import marshal
import mmap
import os
import sys
from importlib.machinery import ExtensionFileLoader, ModuleSpec, SourceFileLoader

LAUNCHER, IMAGE = "launcher.bundle", "image.bundle"  # an install's Python has only the first


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, bytecode: bytes) -> None:
        super().__init__(name, path)
        self._bytecode = bytecode

    def path_stats(self, path: str) -> dict[str, int]:
        return {"mtime": 0}  # the bytecode is unchecked

    def get_data(self, path: str) -> bytes:
        if path.endswith(".pyc") and self._bytecode:
            bytecode, self._bytecode = self._bytecode, b""  # the loader lasts as long as its module
            return bytecode
        return super().get_data(path)


class Bundle:
    """An import finder that serves modules from one memory-mapped file.

    The file holds a marshalled index, from name to (path, start, end), and then the bytecode. The offsets count from
    the file's end.
    """

    def __init__(self, path: str) -> None:
        with open(path, "rb") as file:
            self._content = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        self._index: dict[str, tuple[str, int, int | None]] = marshal.loads(self._content)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self._index:
            return None
        relative, start, end = self._index[name]
        origin = f"{sys.base_prefix}/{relative}"
        loader = _Loader(name, origin, self._content[start:end]) if start else ExtensionFileLoader(name, origin)
        spec = ModuleSpec(name, loader, origin=origin)
        spec.has_location = True
        if loader.is_package(name):
            spec.submodule_search_locations = [os.path.dirname(origin)]
        return spec


if __name__ == "sitecustomize":
    gc.set_threshold(20_000)  # with the default, garbage collection takes a tenth of the start-up time
    _paths = (os.path.join(os.path.dirname(__file__), name) for name in (LAUNCHER, IMAGE))
    sys.meta_path[-1:-1] = [Bundle(path) for path in _paths if os.path.exists(path)]
