"""Whose process is at the other end of a connection."""

from __future__ import annotations

import ipaddress
import os
import socket
import struct

Address = tuple[str, int]
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _REQUEST = 4, 20, 1
_ANY = 0xFFFFFFFF
_ESTABLISHED = 1


def is_own_process(client: Address, server: Address) -> bool:
    """Asks the kernel for the client's own socket (sock_diag(7)), which it has only if that is on this machine."""
    theirs, ours = (ipaddress.ip_address(host) for host, _ in (client, server))
    family = socket.AF_INET if theirs.version == 4 else socket.AF_INET6
    ends = struct.pack("!HH16s16s", client[1], server[1], theirs.packed, ours.packed)
    question = struct.pack("=BBxxI36sIII", family, socket.IPPROTO_TCP, _ANY, ends, 0, _ANY, _ANY)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(struct.pack("=IHH8x", 16 + len(question), _SOCK_DIAG_BY_FAMILY, _REQUEST) + question)
        answer = kernel.recv(4096)
    if struct.unpack_from("=4xH", answer) != (_SOCK_DIAG_BY_FAMILY,):
        return False
    # With no such connection, the kernel answers with whatever listens on the client's port.
    return struct.unpack_from("=17xB62xI", answer) == (_ESTABLISHED, os.getuid())
