"""A network namespace of the test's own, in which packets can really be lost."""

import socket
import subprocess
import sys

# Runs in the namespace: hands out a listening socket, and stays until its input closes.
KEEPER = """
import socket, sys
listener = socket.create_server(("127.0.0.1", 0))
socket.send_fds(socket.socket(fileno=0), [b"."], [listener.fileno()])
"""
# The rule for local addresses comes first by default, and no rule could drop a packet before it.
SETUP = """
ip link set lo up && ip rule add pref 100 lookup local && ip rule del pref 0 &&
"$0" -IS -c "$1" && exec cat
"""


class Network:
    """A namespace with only a loopback interface. It needs no root, and changes nothing outside.

    `listener` is a socket inside it that this process can serve, which is the only way out.
    A command runs inside when it is prefixed with `enter`.
    """

    def __init__(self):
        self._channel, theirs = socket.socketpair()
        with theirs:
            unshare = ["unshare", "--map-root-user", "--net"]
            script = ["sh", "-c", f"PATH=$PATH:/usr/sbin:/sbin{SETUP}", sys.executable, KEEPER]
            self._keeper = subprocess.Popen([*unshare, *script], stdin=theirs)
        descriptors = socket.recv_fds(self._channel, 1, 1)[1]
        assert descriptors, "this test needs user namespaces, unshare and ip"
        self.listener = socket.socket(fileno=descriptors[0])
        self._port = self.listener.getsockname()[1]
        self.enter = ["nsenter", f"--target={self._keeper.pid}", "--user", "--net"]
        self.enter.append("--preserve-credentials")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.listener.close()
        self._channel.close()
        self._keeper.wait()

    def lose_packets_to(self, client_port):
        """Drop all that the listener's side sends on one connection, even its acknowledgements.

        The client's own packets leave without an error, as they do towards a host with no power.
        """
        self._rule("add", f"tcp sport {self._port} dport {client_port}")

    def lose_datagrams_to(self, port, verb="add"):
        """With `del`, let them through again."""
        self._rule(verb, f"udp dport {port}")

    def _rule(self, verb, packets):
        command = f"PATH=$PATH:/usr/sbin:/sbin; ip rule {verb} pref 1 ipproto {packets} blackhole"
        subprocess.run([*self.enter, "sh", "-c", command], check=True)
