"""One candidate's settings, checked before anything is sent."""

import re
import secrets
import socket
import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace

from tenure.election.core.layout import bucket_name
from tenure.election.core.record import EVERYWHERE
from tenure.election.core.timings import Timings
from tenure.election.lock.formats import KINDS
from tenure.errors import TenureError

LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
WORD = r"[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?"
LONGEST_IDENTITY = 253

Address = tuple[str | None, int]


@dataclass(frozen=True)
class PodLabel:
    """The label that `--label-pod` keeps on the leader, and this replica's own pod."""

    key: str
    value: str
    namespace: str
    pod: str


@dataclass(frozen=True)
class Settings:
    """Which lock a candidate campaigns for, under what name, and with what timings."""

    namespace: str
    name: str
    timings: Timings
    holder: str = ""
    kind: str = "leases"
    wait_after_create: bool = False
    state_dir: str | None = None
    pod_label: PodLabel | None = None
    shards: int = 1
    # Whether the namespace came from the credentials, so that other replicas may have another.
    bare: bool = False
    # The namespaces in which the work acts. Empty for the lock's own.
    scope: tuple[str, ...] = ()
    peer_listen: Address | None = None

    @property
    def lock(self) -> str:
        return f"{self.namespace}/{self.name}"

    def of_bucket(self, index: int) -> "Settings":
        """The settings of one bucket's election. The leader's label goes with bucket 0."""
        label = None if index else self.pod_label
        name = bucket_name(self.name, index)
        return replace(self, name=name, pod_label=label, bare=False, scope=())


def default_scope(named: str | None, *, in_cluster: bool) -> tuple[str, ...]:
    """A namespace that is named, or is a pod's, was chosen for the work. A context's was not."""
    return () if named or in_cluster else (EVERYWHERE,)


def split_lock(lock: str) -> tuple[str | None, str]:
    """Split `NAMESPACE/NAME`. A bare name leaves the namespace to the credentials."""
    namespace, slash, name = lock.rpartition("/")
    good_namespace = not slash or (len(namespace) <= 63 and re.fullmatch(LABEL, namespace))
    if not good_namespace or len(name) > 253 or not re.fullmatch(rf"{LABEL}(\.{LABEL})*", name):
        raise TenureError(
            f"{lock[:320]!r} is not a lock name; give NAMESPACE/NAME in lower-case letters, "
            "digits and '-' (at most 63 and 253 of them), as in billing/invoicer"
        )
    return namespace or None, name


def parse_address(text: str) -> Address:
    """Read `HOST:PORT`, `[IPV6]:PORT`, or `:PORT` for every interface."""
    host, colon, port = text.rpartition(":")
    if not colon or not port.isdecimal() or len(port) > 5 or int(port) > 65535:
        raise TenureError(f"cannot listen on {text!r}; give HOST:PORT, as in 127.0.0.1:8080")
    return host.strip("[]") or None, int(port)


def peer_address(text: str | None) -> Address | None:
    if text is None:
        return None
    if sys.platform != "linux":
        raise TenureError("deputies need Linux; leave out --peer-listen")
    return parse_address(str(text))


def new_holder(identity: str | None) -> str:
    """Return `NAME_nonce`. The nonce keeps two replicas with one name apart."""
    name = socket.gethostname() if identity is None else identity
    if not 0 < len(name) <= LONGEST_IDENTITY or not name.isprintable() or " " in name:
        raise TenureError(
            f"{name[:LONGEST_IDENTITY]!r} is not an identity; give 1 to {LONGEST_IDENTITY} "
            "printable characters without spaces, such as the pod's name"
        )
    return f"{name}_{secrets.token_hex(8)}"


def check_namespace(name: str) -> str:
    if len(name) > 63 or not re.fullmatch(LABEL, name):
        raise TenureError(
            f"{name[:80]!r} is not a namespace; give lower-case letters, digits and '-'"
        )
    return name


def check_namespaces(names: str | Iterable[str]) -> list[str]:
    """Read one namespace or several. Any of the texts may itself be a list with commas."""
    words = (names if isinstance(names, str) else ",".join(names)).split(",")
    return list(dict.fromkeys(check_namespace(word.strip()) for word in words))


def check_kind(kind: str) -> str:
    if kind not in KINDS:
        raise TenureError(f"there is no lock kind {kind!r}; choose one of {', '.join(KINDS)}")
    return kind


def split_label(label: str) -> tuple[str, str]:
    key, _, value = label.partition("=")
    if len(label) > 380 or not re.fullmatch(rf"({LABEL}(\.{LABEL})*/)?{WORD}={WORD}", label):
        raise TenureError(f"{label[:380]!r} is not a label; give KEY=VALUE, as in role=leader")
    return key, value
