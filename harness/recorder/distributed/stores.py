"""`TCPStore` and `FileStore`, served by the relay: they open no port and write no file.

What one rank learns of another through a store orders their hosts, and no event can state that.
So a program that reads a store is never proved. Setting up groups reads none.
"""

import itertools
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from torch._C._distributed_c10d import Store

from schedproof.recorder.distributed.link import link
from schedproof.recorder.sites import site
from schedproof.recorder.trace import trace
from schedproof.recorder.wire import Look, Reply, Swap
from schedproof.specs.recording.events import Unmodelled

#: C++ may hold a store, as a `PrefixStore` does, without keeping its Python object.
_kept: list["RelayedStore"] = []
_ports = itertools.count()
_Store: Any = Store


def _bytes(value: str | bytes) -> bytes:
    return value.encode() if isinstance(value, str) else value


class RelayedStore(_Store):  # type: ignore[misc]
    def __init__(self, name: str) -> None:
        super().__init__()
        self._name = name
        _kept.append(self)

    def _read(self, needed: Sequence[str] = ()) -> dict[str, bytes]:
        trace.add(Unmodelled("a read of a torch.distributed store", site()))
        answer = link.ask(Look, self._name, list(needed))
        if answer.reply is not Reply.MET:
            raise dist.DistStoreError(f"wait timeout: no rank can set the keys {list(needed)}")
        return answer.table

    def _update(self, key: str, change: Callable[[bytes | None], bytes | None]) -> bytes | None:
        """Applies the change in one step, and gives the value from before it."""
        old = None
        while (found := link.ask(Swap, self._name, key, old, change(old)).table.get(key)) != old:
            old = found
        return old

    def set(self, key: str, value: str | bytes) -> None:
        self._update(key, lambda _: _bytes(value))

    def append(self, key: str, value: str | bytes) -> None:
        self._update(key, lambda old: (old or b"") + _bytes(value))

    def delete_key(self, key: str) -> bool:
        return self._update(key, lambda _: None) is not None

    def add(self, key: str, value: int) -> int:
        self._read()
        return int(self._update(key, lambda old: b"%d" % (int(old or 0) + value)) or 0) + value

    def compare_set(self, key: str, expected: str | bytes, desired: str | bytes) -> bytes:
        def change(old: bytes | None) -> bytes | None:
            return _bytes(desired) if (old or b"") == _bytes(expected) else old

        self._read()
        new = change(self._update(key, change))
        return _bytes(expected) if new is None else new

    def get(self, key: str) -> bytes:
        return self._read([key])[key]

    def wait(self, keys: Sequence[str], timeout: timedelta | None = None) -> None:
        self._read(keys)

    def check(self, keys: Sequence[str]) -> bool:
        table = self._read()
        return all(key in table for key in keys)

    def list_keys(self) -> list[str]:
        return list(self._read())

    def num_keys(self) -> int:
        return len(self._read())

    def clone(self) -> "RelayedStore":
        return self

    # The names by which C++, such as a `PrefixStore`, asks.
    deleteKey, getNumKeys, listKeys = delete_key, num_keys, list_keys


class RelayedTcpStore(RelayedStore):
    def __init__(self, host_name: str, port: int, *args: object, **kwargs: object) -> None:
        self.host, self.libuvBackend = host_name, True
        # Port 0 asks for a free one, which the program then tells the other ranks.
        self.port = port or 40_000 + next(_ports) * link.job.world_size + link.job.rank
        super().__init__(f"port {self.port}")


class RelayedFileStore(RelayedStore):
    def __init__(self, file_name: str, world_size: int = -1) -> None:
        self.path = file_name
        super().__init__(f"file {file_name}")
