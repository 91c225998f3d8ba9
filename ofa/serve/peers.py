"""Find out whether the other end of a TCP connection is one of this user's processes."""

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
    """Return whether the client's socket belongs to this user.

    This asks the kernel (sock_diag(7)), which knows the socket only if the client is on this machine.
    """
    client_ip, server_ip = (ipaddress.ip_address(host) for host, _ in (client, server))
    family = socket.AF_INET if client_ip.version == 4 else socket.AF_INET6
    endpoints = struct.pack("!HH16s16s", client[1], server[1], client_ip.packed, server_ip.packed)
    query = struct.pack("=BBxxI36sIII", family, socket.IPPROTO_TCP, _ANY, endpoints, 0, _ANY, _ANY)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(struct.pack("=IHH8x", 16 + len(query), _SOCK_DIAG_BY_FAMILY, _REQUEST) + query)
        reply = kernel.recv(4096)
    if struct.unpack_from("=4xH", reply) != (_SOCK_DIAG_BY_FAMILY,):
        return False
    # With no such connection, the kernel answers with whatever listens on the client's port.
    return struct.unpack_from("=17xB62xI", reply) == (_ESTABLISHED, os.getuid())
