"""A real PostgreSQL, reachable only through a socket in a private folder."""

import os
import signal
import subprocess
import tempfile
from contextlib import contextmanager

from psycopg.conninfo import make_conninfo

from support.waiting import until
from tenure.sandbox import binaries


@contextmanager
def postgres():
    """Yield the connection string of a new server."""
    programs = binaries.install("postgresql 17.*")
    # PostgreSQL refuses to run as root. In a user namespace, root can go by another number.
    user = [] if os.geteuid() else ["unshare", "--user", "--map-user=65534", "--map-group=65534"]
    # Not under pytest's folders, whose paths can be too long for a socket.
    with tempfile.TemporaryDirectory(prefix="tenure-pg-") as folder:
        initdb = [programs / "initdb", "--no-sync", "--no-locale", "--encoding=UTF8"]
        subprocess.run([*user, *initdb, "-A", "trust", "-U", "test", "-D", folder], check=True)
        options = ["-D", folder, "-k", folder, "-p", "5432", "--listen_addresses=", "--fsync=off"]
        address = make_conninfo(host=folder, port=5432, user="test", dbname="postgres")
        with subprocess.Popen([*user, programs / "postgres", *options]) as server:

            def ready():
                assert server.poll() is None, "PostgreSQL has exited"
                return not subprocess.call([programs / "pg_isready", "-q", "-d", address])

            try:
                until(ready)
                yield address
            finally:
                server.send_signal(signal.SIGQUIT)
