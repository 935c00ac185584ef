"""Parsing and merging kubeconfig files."""

import os
from dataclasses import dataclass, field
from typing import Any

import msgspec
import yaml
from yaml.composer import Composer

from tenure.errors import TenureError
from tenure.kube.config.files import read_bytes
from tenure.text import printable


class _Extension(msgspec.Struct):
    """A named extension of a kubeconfig's cluster."""

    name: str = ""
    extension: Any = None


class Cluster(msgspec.Struct, rename="kebab"):
    """A kubeconfig's cluster: where the API server is, and how to trust it."""

    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: tuple[_Extension, ...] = ()


class _Variable(msgspec.Struct):
    """An environment variable for a credential plugin."""

    name: str
    value: str = ""


class Exec(msgspec.Struct, rename="camel"):
    """A user's `exec` section, which names a credential plugin."""

    command: str = ""
    api_version: str = ""
    args: tuple[str, ...] = ()
    env: tuple[_Variable, ...] = ()
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: str = ""


class _AuthProvider(msgspec.Struct):
    """A user's legacy `auth-provider` section."""

    name: str = ""
    config: dict[str, str] = {}


class User(msgspec.Struct, rename="kebab"):
    """A kubeconfig's user: credentials, and whom to impersonate."""

    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    as_user: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, tuple[str, ...]] = {}
    exec: Exec | None = None
    auth_provider: _AuthProvider | None = None


class Context(msgspec.Struct):
    """A kubeconfig's context: a cluster, a user and a default namespace."""

    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _Entry(msgspec.Struct):
    """A named item in the list of clusters, users or contexts."""

    name: str = ""
    cluster: Cluster = msgspec.field(default_factory=Cluster)
    user: User = msgspec.field(default_factory=User)
    context: Context = msgspec.field(default_factory=Context)


class _File(msgspec.Struct, rename="kebab"):
    """One kubeconfig file."""

    kind: str = "Config"
    current_context: str = ""
    clusters: tuple[_Entry, ...] = ()
    users: tuple[_Entry, ...] = ()
    contexts: tuple[_Entry, ...] = ()


@dataclass(repr=False)
class Kubeconfig:
    """The clusters, users and contexts of several kubeconfig files, merged."""

    current_context: str = ""
    clusters: dict[str, Cluster] = field(default_factory=dict)
    users: dict[str, User] = field(default_factory=dict)
    contexts: dict[str, Context] = field(default_factory=dict)


class _Loader(Composer, yaml.CSafeLoader):
    """Reads YAML as Go does: a null field is an absent one, and a date is text."""

    def __init__(self, stream: bytes) -> None:
        yaml.CSafeLoader.__init__(self, stream)
        # In place of the composer in C, which deep nesting crashes.
        Composer.__init__(self)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        return {k: v for k, v in super().construct_mapping(node, deep).items() if v is not None}


yaml.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_yaml_str, _Loader)


def merge(paths: list[str]) -> Kubeconfig:
    """Read `paths`. The first file to define a name, or the current context, wins."""
    merged = Kubeconfig()
    for path in paths:
        file = _parse(path)
        folder = os.path.dirname(os.path.abspath(path))
        merged.current_context = merged.current_context or file.current_context
        for entry in file.contexts:
            merged.contexts.setdefault(entry.name, entry.context)
        for entry in file.clusters:
            _anchor(folder, entry.cluster, "certificate_authority")
            merged.clusters.setdefault(entry.name, entry.cluster)
        for entry in file.users:
            _anchor(folder, entry.user, "client_certificate", "client_key", "token_file")
            # A bare command is looked up in PATH.
            if entry.user.exec and os.sep in entry.user.exec.command:
                _anchor(folder, entry.user.exec, "command")
            merged.users.setdefault(entry.name, entry.user)
    return merged


def _anchor(folder: str, record: msgspec.Struct, *names: str) -> None:
    for name in names:
        if path := getattr(record, name):
            setattr(record, name, os.path.normpath(os.path.join(folder, path)))


def _parse(path: str) -> _File:
    def invalid(cause: str) -> TenureError:
        return TenureError(printable(f"the kubeconfig {path} {cause}"))

    try:
        document = next(yaml.load_all(read_bytes(path, "kubeconfig"), _Loader), None)
        file = msgspec.convert({} if document is None else document, _File)
    except msgspec.ValidationError as error:
        raise invalid(f"is not valid: {error}") from None
    except yaml.MarkedYAMLError as error:
        # PyYAML's own message may quote the line, and the line may hold a credential.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise invalid(f"is not valid YAML; correct it at or before line {line}") from None
    except RecursionError:
        raise invalid("is nested too deeply; check the path") from None
    except (yaml.YAMLError, ValueError, LookupError):
        raise invalid("is not YAML text; check the path, or save it as UTF-8") from None
    if file.kind != "Config":
        raise invalid(f'has the kind "{file.kind}", not "Config"; check the path')
    for section in ("clusters", "users", "contexts"):
        seen = set()
        for entry in getattr(file, section):
            if entry.name in seen:
                raise invalid(f'has two {section} named "{entry.name}"; remove or rename one')
            seen.add(entry.name)
    return file
