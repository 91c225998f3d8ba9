"""The shipped image is gzip, and its lz4 copy is used only where it was seen to start."""

import re
import struct

from support.site import BUILD


def started_images(user):
    logs = "".join(path.read_text() for path in user.state.glob("logs/*.log"))
    return re.findall(r"Starting .* \S+/versions/[^/]+/(ofa\.sif|repacked)\S* /ofa/python/bin/python3 -I", logs)


def compression(path):
    with path.open("rb") as file:
        start = file.read(1 << 20)
    return {1: "gzip", 5: "lz4"}[struct.unpack_from("<H", start, start.index(b"hsqs") + 20)[0]]


def test_the_sif_is_gzip_and_its_copy_lz4(site):
    assert compression(BUILD / "ofa.sif") == compression(site.prefix / "ofa.sif") == "gzip"
    assert compression(site.prefix / "current/repacked/lz4.squashfs") == "lz4"


def test_each_container_starts_from_the_copy_if_it_is_mounted_as_the_install_tried(user):
    user.script_model({"calls": [["bash", {"command": "srun true"}]]}, {"text": "Done."})
    user.output("ofa --no-rag --approve all go")
    # Root made the install, and so could not try the setuid starter. Only the job does without that.
    others = "ofa.sif" if user.site.is_setuid else "repacked"
    assert started_images(user)[:3] == [others] * 3
    assert user.job("echo ran") == "ran\n" and started_images(user)[-1] == "repacked"


def test_a_node_with_another_runtime_uses_the_sif(user):
    wrapper = user.write(
        user.home / "other/apptainer",
        f"#!/bin/sh\nPATH={user.site.apptainer.parent}:$PATH\n"
        'if [ "$1" = buildcfg ]; then apptainer buildcfg | sed /VERSION/s/$/-2/; else exec apptainer "$@"; fi',
        0o755,
    )
    assert user.job("echo ran", OFA_APPTAINER=wrapper) == "ran\n"
    assert started_images(user) == ["ofa.sif"] * 2


def test_a_copy_that_does_not_start_is_removed_and_the_install_goes_on(user):
    version = (user.site.prefix / "current").resolve()
    own = user.home / "prefix/versions" / version.name
    with (version / "repacked/lz4.squashfs").open("rb") as whole:
        user.write(own / "repacked/lz4.squashfs", whole.read(1 << 20))
    user.write(user.home / "prefix/site.toml", "")
    result = user.run(f"ln -s {version}/ofa.sif {own} && ofa install ~/prefix")
    assert result.status == 0 and "not repacked, and works as it is" in result.stderr, result
    assert not (own / "repacked").exists()
