"""Running an exec credential plugin once."""

import asyncio
import os
from datetime import datetime
from typing import Annotated, Literal

import msgspec

from tenure.kube.config.settings import Plugin
from tenure.kube.errors import KubeError
from tenure.text import printable

TIME_LIMIT = 120.0  # long enough to log in through a browser
MAX_OUTPUT_BYTES = 2**20

# The tasks that are running a plugin. Whoever reaps this process's children must wait for them.
running: set[object] = set()


class Issued(msgspec.Struct, rename="camel"):
    """The token or certificate that a credential plugin returned."""

    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: Annotated[datetime, msgspec.Meta(tz=True)] | None = None

    def __repr__(self) -> str:
        return "Issued(...)"


class _ExecCredential(msgspec.Struct, rename="camel"):
    """The document that a credential plugin prints."""

    api_version: str
    status: Issued
    kind: Literal["ExecCredential"] = "ExecCredential"


class _Output(asyncio.SubprocessProtocol):
    """Collects a credential plugin's standard output, up to a limit."""

    def __init__(self) -> None:
        self.data = bytearray()
        self.complete = asyncio.Event()
        self.exited = asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes | str) -> None:
        assert isinstance(data, bytes)
        self.data += data
        if len(self.data) > MAX_OUTPUT_BYTES:
            self.complete.set()

    def process_exited(self) -> None:
        self.exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.complete.set()


async def run(plugin: Plugin) -> Issued:
    """Return what the plugin issues. What it prints is secret, so no error quotes it."""
    running.add(task := asyncio.current_task())
    try:
        return await _run(plugin)
    finally:
        running.remove(task)


async def _run(plugin: Plugin) -> Issued:
    def failed(cause: str) -> KubeError:
        return KubeError(printable(f"the credential plugin {plugin.command} {cause}"))

    try:
        # Its stderr is ours, as with kubectl: that is where it shows a login link.
        process, output = await asyncio.get_running_loop().subprocess_exec(
            _Output,
            plugin.command,
            *plugin.args,
            env={**os.environ, **dict(plugin.env)},
            stdin=asyncio.subprocess.DEVNULL,
            stderr=None,
        )
    except FileNotFoundError:
        hint = " ".join(plugin.install_hint.split()) or "install it, or correct the kubeconfig"
        raise failed(f"was not found; {hint}") from None
    except (OSError, ValueError) as error:
        raise failed(f"cannot start: {getattr(error, 'strerror', error)}") from None
    try:
        await asyncio.wait_for(output.complete.wait(), TIME_LIMIT)
    except TimeoutError:
        raise failed(f"did not finish in {TIME_LIMIT:g} s; run it by hand to see why") from None
    finally:
        process.close()  # kills it, if it still runs
        await output.exited.wait()
    if len(output.data) > MAX_OUTPUT_BYTES:
        raise failed("printed over 1 MiB; it must print one ExecCredential")
    if status := process.get_returncode():
        raise failed(f"failed with status {status}; see its error output, or log in again")
    try:
        credential = msgspec.json.decode(output.data, type=_ExecCredential)
    except (ValueError, msgspec.DecodeError, RecursionError):
        raise failed("did not print a valid ExecCredential in JSON; run it by hand") from None
    if credential.api_version != plugin.api_version:
        raise failed(f"did not answer in {plugin.api_version}; correct the exec apiVersion")
    issued = credential.status
    if not issued.token and not (issued.client_certificate_data and issued.client_key_data):
        raise failed("gave neither a token nor a certificate with its key; log in again")
    return issued
