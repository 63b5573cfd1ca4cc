"""Two hosts of two workers each, on one machine."""

import os
import socket
import subprocess
import sys
import warnings
from contextlib import ExitStack, contextmanager, suppress

import psutil

HOSTS = (0, 1)


class Hosts:
    """Runs a script in `folder` on both hosts. Each host's output goes to a file there."""

    def __init__(self, folder, stack):
        self.folder, self.processes = folder, {host: [] for host in HOSTS}
        stack.callback(self.kill, *HOSTS)

    def spawn(self, host, command, **variables):
        with (self.folder / f"host{host}.log").open("a") as log:
            self.processes[host].append(
                subprocess.Popen(
                    command, cwd=self.folder, env=os.environ | variables, stdout=log, stderr=subprocess.STDOUT
                )
            )

    def output(self):
        return "\n".join((self.folder / f"host{host}.log").read_text() for host in HOSTS)

    def running(self, host):
        return any(each.poll() is None for each in self.processes[host])

    def kill(self, *hosts):
        for host in hosts:
            living = [psutil.Process(each.pid) for each in self.processes[host] if each.poll() is None]
            for each in [*living, *(child for own in living for child in own.children(recursive=True))]:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
            while self.processes[host]:
                self.processes[host].pop().wait()


class InNamespaces(Hosts):
    """Each host is a network namespace with its own torchrun, and a veth pair joins the two."""

    def __init__(self, folder, stack):
        self.holders = []
        for host in HOSTS:
            # Both belong to one user namespace, in which an ordinary user may make the link between them.
            made = [*self.inside(0), "unshare", "--net"] if host else ["unshare", "--map-root-user", "--net"]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            self.holders.append(
                stack.enter_context(subprocess.Popen([*made, "sh", "-c", "echo; cat"], **pipes))
            )
            if not self.holders[host].stdout.readline():
                raise OSError("unshare was refused")
        self.ip(0, f"link add name wire0 type veth peer name wire1 netns {self.holders[1].pid}")
        for host in HOSTS:
            self.ip(host, f"address add 10.0.0.{host + 1}/24 dev wire{host}")
            self.ip(host, "link set lo up")
        self.ip(0, "link set wire0 up")
        super().__init__(folder, stack)

    def inside(self, host):
        return ["nsenter", f"--target={self.holders[host].pid}", "--user", "--net", "--preserve-credentials"]

    def ip(self, host, words):
        subprocess.run([*self.inside(host), "ip", *words.split()], check=True)

    def start(self, *arguments):
        self.ip(1, "link set wire1 up")
        for host in HOSTS:
            torchrun = (
                "-m torch.distributed.run --nnodes=2 --nproc-per-node=2 --rdzv-backend=c10d "
                f"--rdzv-endpoint=10.0.0.1:29400 --rdzv-conf=is_host={not host} "
                f"--local-addr=10.0.0.{host + 1}"
            )
            command = [*self.inside(host), sys.executable, *torchrun.split(), *arguments]
            self.spawn(host, command, GLOO_SOCKET_IFNAME=f"wire{host}")

    def cut(self):
        self.ip(1, "link set wire1 down")


class OnLoopback(Hosts):
    """The four ranks are started here, and told that they are on two hosts.

    gloo takes an interface and not an address, so all use 127.0.0.1. There is no link to take down: the
    script's ranks on the second host drop their own packets once the file `cut` exists.
    """

    def start(self, *arguments):
        (self.folder / "cut").unlink(missing_ok=True)
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
        shared |= {"WORLD_SIZE": "4", "LOCAL_WORLD_SIZE": "2"}
        for rank in range(4):
            own = {"RANK": str(rank), "LOCAL_RANK": str(rank % 2)}
            self.spawn(rank // 2, [sys.executable, *arguments], **shared, **own)

    def cut(self):
        (self.folder / "cut").touch()


@contextmanager
def two_hosts(folder):
    with ExitStack() as stack:
        try:
            hosts = InNamespaces(folder, stack)
        except (OSError, subprocess.CalledProcessError) as error:
            warnings.warn(f"No network namespaces here ({error}), so the hosts share loopback.", stacklevel=1)
            hosts = OnLoopback(folder, stack)
        yield hosts
