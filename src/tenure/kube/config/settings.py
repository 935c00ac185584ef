"""Where a cluster is and how to prove who we are, wherever that was read from."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Source:
    """A credential given as text, or as a file that may be replaced at any time."""

    text: str = field(default="", repr=False)
    path: str = ""

    def __bool__(self) -> bool:
        return bool(self.text or self.path)


@dataclass(frozen=True)
class Plugin:
    """An exec credential plugin."""

    command: str
    api_version: str
    args: tuple[str, ...] = field(default=(), repr=False)
    env: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    install_hint: str = ""


@dataclass(frozen=True)
class Config:
    """One cluster and one user. Equal configs can share a client."""

    server: str
    namespace: str = "default"
    # From `--server`: where to connect in place of `server`, which still identifies the cluster.
    servers: tuple[str, ...] = ()
    in_cluster: bool = False
    ca: Source = Source()
    insecure: bool = False
    server_name: str = ""
    proxy: str = field(default="", repr=False)
    token: Source = Source()
    certificate: Source = Source()
    key: Source = Source()
    plugin: Plugin | None = None
    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)
