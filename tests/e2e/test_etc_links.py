"""A node whose files in /etc are links to /run or /var, as systemd-resolved, NetworkManager and SUSE make them."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest
from support.site import SOURCE, wait_for

ADDRESS = "192.0.2.7"  # reserved for documentation; it is only printed
SETUP = """
mount -t tmpfs -o mode=755 tmpfs $0; cd $0; mkdir upper work files
for name in hosts passwd group nsswitch.conf; do cp /etc/$name files; done
cp /usr/share/zoneinfo/Asia/Tokyo files/localtime
cp -rL /etc/ssl/certs files; echo "nameserver $1" >files/resolv.conf; touch files/neighbour
mount -t overlay -o lowerdir=/etc,upperdir=upper,workdir=work overlay /etc
for name in hosts passwd group nsswitch.conf localtime; do ln -sf /var$0/files/$name /etc/$name; done
ln -sf ..$0/files/resolv.conf /etc/hop; ln -sf hop /etc/resolv.conf
rm -r /etc/ssl/certs; ln -s $0/files/certs /etc/ssl/certs
echo; read -r _
"""


def answer_lookups(server, asked):
    """Give ADDRESS for known.ofa.test, and nothing for any other name."""
    while (received := server.recvfrom(512))[0]:
        query, client = received
        question = query[12 : query.index(b"\0", 12) + 5]
        asked.append(question)
        is_known = question == b"\5known\3ofa\4test\0\0\1\0\1"
        record = b"\xc0\x0c\0\1\0\1\0\0\0\0\0\4" + socket.inet_aton(ADDRESS)
        server.sendto(
            query[:2] + bytes([0x81, 0x80, 0, 1, 0, is_known, 0, 0, 0, 0]) + question + record * is_known, client
        )


@pytest.fixture(scope="module")
def linked_node(site):
    """Yield the prefix that enters a mount namespace with such an /etc, and the questions that its name server got."""
    folder, asked = Path(tempfile.mkdtemp(prefix="ofa-test-", dir="/run")), []
    address = socket.inet_ntoa((127 << 24 | 1 << 23 | os.getpid()).to_bytes(4, "big"))
    command = ["unshare", "--mount", "bash", "-ec", SETUP, folder, address]
    with (
        socket.socket(type=socket.SOCK_DGRAM) as server,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, umask=0o022) as holder,
    ):
        server.bind((address, 53))
        thread = threading.Thread(target=answer_lookups, args=(server, asked))
        thread.start()
        enter = [shutil.which("nsenter"), f"--mount=/proc/{holder.pid}/ns/mnt"]
        try:
            assert holder.stdout.readline() == b"\n"
            subprocess.run([*enter, SOURCE / "tests/cluster", "restart-nodes"], check=True)
            yield enter, asked
        finally:
            subprocess.run([SOURCE / "tests/cluster", "restart-nodes"], check=True)
            server.sendto(b"", (address, 53))
            thread.join()
    folder.rmdir()


@pytest.fixture
def user(user, linked_node):
    return user.behind([*linked_node[0], f"--wdns={user.project}"])


def test_the_agent_looks_names_up(user, linked_node):
    user.start("ofa --no-rag hi", OFA_MODEL="any", OFA_ENDPOINT="http://endpoint.ofa.test/v1")
    wait_for(lambda: any(b"endpoint" in question for question in linked_node[1]), "the lookup")


@pytest.mark.parametrize("software", ["image", "host"])
def test_commands_and_jobs_have_the_nodes_files_and_nothing_beside_them(user, software):
    if software == "host":
        user.use_host_software()
    look = "getent hosts known.ofa.test | head -c 10; date +%Z; find /run /var/run -name neighbour 2>/dev/null"
    plain = "id -un; getent hosts $HOSTNAME | head -c 10; grep -c ^hosts: /etc/nsswitch.conf; ls /etc/ssl/certs/*.crt"
    user.script_model(
        {
            "calls": [
                ["bash", {"command": f"{look}; {plain}"}],
                ["bash", {"command": look, "network": True}],
                ["bash", {"command": f"srun -Q -N2 sh -c '{look}; true'"}],
            ]
        },
        {"echo": True},
    )
    messages = json.loads(user.output("ofa --no-rag --local --approve all go"))["messages"]
    ungranted, granted, job = (message["content"] for message in messages if message["role"] == "tool")
    assert ungranted.split()[:5] == ["JST", user.name, "127.0.0.1", "1", "/etc/ssl/certs/ca-certificates.crt"], (
        ungranted
    )
    assert granted.split()[:2] == [ADDRESS, "JST"], granted
    assert job.count(ADDRESS) == job.count("JST") == 2, job
    assert "neighbour" not in ungranted + granted + job
