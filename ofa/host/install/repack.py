"""Making an lz4 copy of an installed image, and trying it. sandbox/repacked.py chooses it where it worked."""

from __future__ import annotations

import logging
import re
import shutil
import struct
import subprocess
import tempfile
from pathlib import Path

from ofa.common.atomic_write import atomic_symlink
from ofa.common.errors import OfaError, explained, tell
from ofa.sandbox.apptainer import apptainer_argv, apptainer_environment, can_join
from ofa.sandbox.context import Context
from ofa.sandbox.repacked import REPACKED, mount_name
from ofa.sandbox.runtime import ask_runtime

_COPY = "lz4.squashfs"
_LZ4 = 5  # in a superblock
_START_SECONDS = 120
_ROOM = 5  # for the file system and its files, in sizes of the image
log = logging.getLogger(__name__)


class _RepackError(OfaError):
    """The image cannot be repacked here, which costs only speed."""


def repack(context: Context, image: Path) -> None:
    """Give an installed image a copy that starts sooner, if this node can make and mount one."""
    try:
        _Repacker(context, image).run()
    except (_RepackError, OSError) as error:
        tell(f"The image is not repacked, and works as it is: {explained(error)}")


class _Repacker:
    def __init__(self, context: Context, image: Path) -> None:
        self._image = image
        self._apptainer = context.apptainer()
        self._environment = apptainer_environment(self._apptainer, context.environ)
        self._runtime = ask_runtime(self._apptainer, self._environment)
        # Under a setuid install, chats and jobs may mount in different ways.
        modes = (False, True) if can_join(self._apptainer, context) else (False,)
        self._userns_by_name = {
            mount_name(self._runtime, self._environment["PATH"], userns): userns for userns in modes
        }

    def run(self) -> None:
        copy = self._image.parent / REPACKED / _COPY
        if not copy.exists():
            self._make(copy)
        for name, userns in self._userns_by_name.items():
            if self._starts(copy, userns):
                atomic_symlink(copy.with_name(name), _COPY)
            else:
                copy.with_name(name).unlink(missing_ok=True)
        if not any(path.is_symlink() for path in copy.parent.iterdir()):
            shutil.rmtree(copy.parent)
            raise _RepackError("this node cannot mount lz4.")

    def _make(self, copy: Path) -> None:
        offset = self._root_offset()
        size = self._image.stat().st_size
        if shutil.disk_usage(tempfile.gettempdir()).free < _ROOM * size:
            raise _RepackError(f"{tempfile.gettempdir()} has less than {_ROOM * size >> 20} MB free. Set TMPDIR.")
        with tempfile.TemporaryDirectory(prefix="ofa-repack-") as temporary:
            packed, root = Path(temporary, "packed"), Path(temporary, "root")
            # Copied out, since unsquashfs before 4.4 takes no offset.
            with self._image.open("rb") as source, packed.open("wb") as target:
                source.seek(offset + 20)
                if struct.unpack("<H", source.read(2))[0] == _LZ4:
                    raise _RepackError("it is lz4 already.")
                tell("Repacking the image, so that it starts sooner ...")
                source.seek(offset)
                shutil.copyfileobj(source, target, 1 << 20)
            self._run_helper("unsquashfs", "-no-progress", "-no-xattrs", "-d", root, packed)
            packed.unlink()
            copy.parent.mkdir(exist_ok=True)
            partial = copy.with_name(f".{_COPY}.partial")
            try:
                self._run_helper("mksquashfs", root, partial, "-no-progress", "-noappend", "-all-root", "-comp", "lz4")
                partial.chmod(0o444)
                partial.replace(copy)
            finally:
                partial.unlink(missing_ok=True)

    def _root_offset(self) -> int:
        """Return where the image's file system starts. A copy of that alone would lose an overlay or a signature."""
        listing = self._run(str(self._apptainer), "sif", "list", self._image)
        partitions = re.findall(r"\| *([0-9]+)-[0-9]+ *\| *(FS \(Squashfs/\*System|FS|Signature)", listing)
        if [kind for _, kind in partitions] != ["FS (Squashfs/*System"]:
            raise _RepackError("it is signed, or has an overlay.")
        return int(partitions[0][0])

    def _run_helper(self, name: str, *arguments: Path | str) -> None:
        if not (program := self._runtime.find_helper(name, self._environment["PATH"])):
            raise _RepackError(f"there is no {name}.")
        self._run(program, *arguments)

    def _run(self, program: str, *arguments: Path | str) -> str:
        # With no umask, the files keep their modes. They are made in a folder that is ours alone.
        umask = 0 if program.endswith("unsquashfs") else -1
        result = subprocess.run(
            [program, *arguments], capture_output=True, text=True, env=self._environment, umask=umask, check=False
        )
        if result.returncode:
            raise _RepackError(f"{Path(program).name} failed: {' '.join(result.stderr.split())[-300:]}")
        return result.stdout

    def _starts(self, copy: Path, userns: bool) -> bool:
        command = [*apptainer_argv(self._apptainer, copy, [], network=True, userns=userns), "-m", "ofa", "--version"]
        try:
            subprocess.run(command, capture_output=True, env=self._environment, timeout=_START_SECONDS, check=True)
        except subprocess.SubprocessError:
            log.info("The repacked image did not start", exc_info=True)
            return False
        return True
