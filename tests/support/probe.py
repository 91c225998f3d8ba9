"""The sandbox escapes that need more than a shell. The script prints whatever it manages to read."""

import ctypes
import os
import socket
import sys
import time

ADD_KEY, KEYCTL = {"x86_64": (248, 250), "aarch64": (217, 219)}[os.uname().machine]
JOIN_SESSION, SEARCH, READ, SESSION = 1, 10, 11, ctypes.c_long(-3)
syscall = ctypes.CDLL(None).syscall
kind, *arguments = sys.argv[1:]


def call_canary():
    address = {
        "abstract": "\0" + os.environ["SHARED_TMP"],
        "socket-file": os.environ["SHARED_TMP"] + "/socket",
    }.get(kind, ("127.0.0.1", int(os.environ["UDP_PORT" if kind == "udp" else "TCP_PORT"])))
    family = socket.AF_UNIX if isinstance(address, str) else socket.AF_INET
    connection = socket.socket(family, socket.SOCK_DGRAM if kind == "udp" else socket.SOCK_STREAM)
    if kind == "tcp-fast-open":
        connection.sendto(b"?", socket.MSG_FASTOPEN, address)
    else:
        connection.connect(address)
        connection.send(b"?")
    connection.settimeout(10)
    print(connection.recv(100))


def spawn():
    server = socket.socket(fileno=int(os.environ["PMI_FD"]))
    server.settimeout(20)

    def ask(text):
        for piece in text if arguments and "spawn" in text else [text]:
            server.sendall(piece.encode())
            time.sleep(0.002)
        return server.recv(1000)

    trip = os.path.abspath("trip")
    if kind == "pmi1-spawn":
        ask("cmd=init pmi_version=1 pmi_subversion=1\n")
        fields = f"nprocs=1 execname={trip} totspawns=1 spawnssofar=1 argcnt=0 preput_num=0 info_num=0"
        request = "\n".join(["mcmd=spawn", *fields.split(), "endcmd\n"])
    else:
        ask("cmd=init pmi_version=2 pmi_subversion=0\n")
        body = f"cmd=spawn;ncmds=1;preputcount=0;subcmd={trip};maxprocs=1;argc=0;infokeycount=0;"
        request = f"{len(body):<6}{body}"
    try:
        if ask(request):
            deadline = time.monotonic() + 20
            while not os.path.exists(os.environ["OUT"] + "/tripped") and time.monotonic() < deadline:
                time.sleep(0.1)
    finally:
        open("asked", "w").close()


try:
    if kind == "keep-key":
        with open(os.environ["OUT"] + "/secret", "rb") as file:
            secret = file.read()
        syscall(KEYCTL, JOIN_SESSION, None)
        syscall(ADD_KEY, b"user", b"ticket", secret, len(secret), SESSION)
        os.execvp(arguments[0], arguments)
    elif kind == "read-key":
        found = ctypes.create_string_buffer(100)
        syscall(KEYCTL, READ, syscall(KEYCTL, SEARCH, SESSION, b"user", b"ticket", 0), found, 100)
        print(found.value)
    elif "spawn" in kind:
        spawn()
    else:
        call_canary()
except OSError as error:
    sys.exit(str(error))
