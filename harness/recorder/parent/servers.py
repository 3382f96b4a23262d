"""Interpreters that have imported torch, and fork one rank at a time.

A forked process keeps its parent's string hashes, so each seed needs a server of its own.
"""

import atexit
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

#: Variables that an interpreter, torch or a library below it reads only as it is loaded.
_READ_AT_START = ("PYTHON", "PYTORCH", "TORCH", "OMP_", "MKL_", "OPENBLAS_", "LD_", "LC_", "LANG")
#: So many servers stay until the caller's process ends, which makes its later recordings quick.
_MOST_IDLE = 8


class Server:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self.key = _key(environment)
        self._socket, theirs = socket.socketpair()
        module = "schedproof.recorder.rank.server"
        with theirs:
            # In a session of its own, a terminal's Ctrl-C reaches only us, and we end it in order.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", module, str(theirs.fileno())],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def fork(self, folder: Path, descriptors: Sequence[int]) -> None:
        socket.send_fds(self._socket, [os.fsencode(folder)], descriptors)

    def reap(self) -> int | None:
        """Kills what is left of the rank. Gives its status, or None if the server is gone."""
        try:
            self._socket.sendall(b".")
            return int(self._socket.recv(16))
        except (OSError, ValueError):
            return None

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self.disown()

    def disown(self) -> None:
        self._socket.close()


class Servers:
    def __init__(self) -> None:
        self._all: set[Server] = set()
        self._idle: list[Server] = []
        self._lock = threading.Lock()

    def take(self, environment: Mapping[str, str]) -> Server:
        key = _key(environment)
        with self._lock:
            for server in self._idle:
                if server.key == key and server.alive:
                    self._idle.remove(server)
                    return server
            self._all.add(server := Server(environment))
            return server

    def give_back(self, server: Server) -> None:
        with self._lock:
            self._idle.append(server)
            spare, self._idle = self._idle[:-_MOST_IDLE], self._idle[-_MOST_IDLE:]
        for each in spare:
            self.discard(each)

    def discard(self, server: Server) -> None:
        server.close()
        self._all.discard(server)

    def close_idle(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, []
        for server in idle:
            self.discard(server)

    def _disown(self) -> None:
        """A server ends when its socket closes, so a fork of ours must not keep that open."""
        for server in self._all:
            server.disown()
        self._all, self._idle, self._lock = set(), [], threading.Lock()


def _key(environment: Mapping[str, str]) -> object:
    path = environment.get("PYTHONPATH", "").split(os.pathsep)
    relative = "PYTHONPATH" in environment and not all(map(os.path.isabs, path))
    early = {
        name: value
        for name, value in environment.items()
        if name.startswith(_READ_AT_START) and not name.startswith("TORCHELASTIC_")
    }
    return early, relative and Path.cwd()


servers = Servers()
atexit.register(servers.close_idle)
os.register_at_fork(after_in_child=servers._disown)
