"""Two hosts on one machine: network namespaces, joined by a veth pair and to nothing else."""

import json
import shlex
import subprocess
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

ADDRESSES = ("10.77.0.1", "10.77.0.2")
LINK = "wire"

# Stands in for ssh. A host is named by its address, so names need no look-up.
REMOTE_SHELL = """#!/bin/sh
while [ "${{1#-}}" != "$1" ]; do shift; done
host=$1
shift
exec ip netns exec "{prefix}$host" unshare --uts sh -c "hostname $host && exec $*"
"""


@dataclass
class Hosts:
    prefix: str
    remote_shell: Path

    def on(self, host: int, *command: str | Path) -> list[str]:
        """The command line that runs `command` on host 0 or 1."""
        return [str(self.remote_shell), ADDRESSES[host], shlex.join(map(str, command))]

    def mpirun(self, ranks_per_host: int, *command: str | Path) -> list[str]:
        """The command line that runs `command` on both hosts under MPICH's mpirun."""
        return self.on(
            0,
            *["mpirun", "-launcher", "ssh", "-launcher-exec", str(self.remote_shell)],
            *["-hosts", ",".join(ADDRESSES), "-ppn", str(ranks_per_host)],
            *["-n", str(2 * ranks_per_host)],
            # UCX would notice that the hosts share their memory.
            *["-genv", "UCX_TLS", "tcp,self"],
            *command,
        )

    def bytes_sent(self) -> int:
        """From host 0 to host 1."""
        output = ip("-n", self.prefix + ADDRESSES[0], "-json", "-stats", "link", "show", LINK)
        return int(json.loads(output)[0]["stats64"]["tx"]["bytes"])


def ip(*arguments: str) -> str:
    return subprocess.run(["ip", *arguments], capture_output=True, text=True, check=True).stdout


def wait_for_link(namespace: str) -> None:
    """The kernel takes up to a second to notice, and until then UCX ignores the link."""
    deadline = time.monotonic() + 60
    while "state UP" not in ip("-n", namespace, "link", "show", LINK):
        assert time.monotonic() < deadline
        time.sleep(0.05)


@contextmanager
def two_hosts(folder: Path) -> Iterator[Hosts]:
    """Skips the test where namespaces cannot be made."""
    hosts = Hosts(f"mezzo-{uuid.uuid4().hex[:8]}-", folder / "remote-shell")
    hosts.remote_shell.write_text(REMOTE_SHELL.format(prefix=hosts.prefix))
    hosts.remote_shell.chmod(0o755)
    first, second = names = [hosts.prefix + address for address in ADDRESSES]
    with ExitStack() as made:
        try:
            for name in names:
                ip("netns", "add", name)
                made.callback(ip, "netns", "delete", name)
            ip("-n", first, "link", "add", LINK, "type", "veth", "peer", LINK, "netns", second)
        except FileNotFoundError:
            pytest.skip("network namespaces need iproute2")
        except subprocess.CalledProcessError as error:
            pytest.skip(f"cannot make network namespaces: {error.stderr.strip()}")
        for name, address in zip(names, ADDRESSES, strict=True):
            ip("-n", name, "address", "add", f"{address}/24", "dev", LINK)
            ip("-n", name, "link", "set", LINK, "up")
            ip("-n", name, "link", "set", "lo", "up")
        for name in names:
            wait_for_link(name)
        yield hosts
