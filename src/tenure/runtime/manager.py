"""`tenure.Manager`: what a program declares its work on, and runs."""

import argparse
import asyncio
import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, Literal, NoReturn

from tenure.commandline import Parser, exit_status
from tenure.durations import Duration
from tenure.election.core.layout import check_shards
from tenure.election.settings import check_namespace, check_namespaces, split_lock
from tenure.errors import TenureError
from tenure.runtime.cache.store import Cache
from tenure.runtime.declaring import Declaring, cache_of
from tenure.runtime.program import command
from tenure.runtime.replica.replica import run_manager
from tenure.runtime.spec.declarations import Declarations
from tenure.runtime.spec.needs import Need
from tenure.runtime.types.convert import key_of, to_plain
from tenure.runtime.webhooks.declaring import DeclaringWebhooks


class Manager(Declaring, DeclaringWebhooks):
    """A set of controllers, caches and hooks, which runs on every replica under one lock.

    Every replica keeps its caches in sync, and only the leader reconciles. `lock` is
    `NAMESPACE/NAME`, or a bare name in the replica's own namespace. With a `namespace`, or a list
    of them, the caches hold only the objects there. With `shards`, every replica reconciles: the
    objects fall into that many buckets, which the replicas share out among themselves.
    """

    def __init__(
        self, lock: str, *, namespace: str | Iterable[str] | None = None, shards: int = 1
    ) -> None:
        split_lock(lock)
        watched = [] if namespace in (None, "") else check_namespaces(namespace or [])
        self._declarations = Declarations(lock, watched, check_shards(shards))
        # The values of the flags that `flag` has added.
        self.flags = argparse.Namespace()
        # Set while the manager runs.
        self._loop: asyncio.AbstractEventLoop | None = None

    def needs(
        self,
        resource: str | Cache[Any],
        *verbs: str,
        names: Sequence[str] = (),
        namespace: str | None = None,
    ) -> None:
        """Have the manifests grant `verbs` on `PLURAL[.GROUP][/SUBRESOURCE]`, or on its `names`.

        They are granted wherever the manager watches, or in `namespace`, which is `*` for all.
        """
        if namespace not in (None, "*"):
            check_namespace(str(namespace))
        name = resource if isinstance(resource, str) else cache_of(resource)._name
        if not all(isinstance(each, str) for each in verbs):
            raise TenureError(f'give each verb as a string: manager.needs("{name}", "get", "list")')
        listed = [names] if isinstance(names, str) else names
        self._declarations.needs.append(Need.parse(name, " ".join(verbs), listed, namespace))

    def include(self, *objects: object) -> None:
        """Have the manifests hold these objects too, such as a CRD that was written by hand."""
        for plain in map(to_plain, objects):
            if not isinstance(plain, dict) or not {"apiVersion", "kind", "metadata"} <= set(plain):
                raise TenureError("give include whole objects, with apiVersion, kind and metadata")
            self._declarations.included.append(plain)

    def flag(self, *names: str, **options: Any) -> None:
        """Add a flag to `main`, as argparse's `add_argument` does. Its value is in `flags`."""
        if not names or not all(name.startswith("-") for name in names):
            raise TenureError("give the flag's name with its dashes, as in --region")
        if set(names) & command.MANIFESTS_FLAGS:
            raise TenureError(f"manifests has a flag {names[-1]} already; choose another name")
        try:
            action = self._parser.add_argument(*names, **options)
        except argparse.ArgumentError as error:
            raise TenureError(f"{error}; choose another name") from None
        setattr(self.flags, action.dest, action.default)

    def enqueue(self, obj: object, *, controller: str | None = None) -> bool:
        """Have an object, or a `namespace/name`, reconciled soon. Any thread may call this.

        It goes to the `controller` of that name, or to each that has the object. Returns False if
        none has, or if this replica is not the one that reconciles it.
        """
        key = obj if isinstance(obj, str) else key_of(obj)
        controllers = self._declarations.controllers
        if controller and not (controllers := [c for c in controllers if c.name == controller]):
            names = ", ".join(each.name for each in self._declarations.controllers)
            raise TenureError(f"there is no controller {controller!r}; choose from {names}")
        loop, queued, refusals = self._loop, False, []
        for each in controllers:
            # The controller and the loop may stop at any moment, since this is any thread.
            with suppress(AttributeError, RuntimeError):
                try:
                    if loop and each.takes(whole := each.complete(key)):
                        loop.call_soon_threadsafe(each.enqueue, whole)
                        queued = True
                except TenureError as error:
                    refusals.append(error)
        if refusals and len(refusals) == len(controllers):
            raise refusals[0]
        return queued

    async def run(
        self,
        *,
        lock: str | None = None,
        lock_kind: str = "leases",
        identity: str | None = None,
        preset: str = "kubernetes",
        lease_duration: Duration | None = None,
        renew_deadline: Duration | None = None,
        retry_period: Duration | None = None,
        wait_after_create: bool = False,
        grace: Duration = "25s",
        on_loss: Literal["rejoin", "exit"] = "rejoin",
        state_dir: str | os.PathLike[str] | None = None,
        label_pod: str | None = None,
        leader_elect: bool = True,
        listen: str | None = None,
        kubeconfig: str | os.PathLike[str] | None = None,
        context: str | None = None,
        servers: Sequence[str] | None = None,
        watch_namespace: str | Sequence[str] | None = None,
        webhook_listen: str | None = None,
        webhook_cert_dir: str | os.PathLike[str] | None = None,
        shards: int | None = None,
    ) -> None:
        """Run in the caller's event loop until cancelled. The options are the flags of `main`.

        This reads no flags, handles no signals and sets up no logging. A cancellation drains the
        reconciles for up to `grace`, releases the lock, and is then passed on. A second
        cancellation cuts the drain short. With `on_loss="exit"`, a lost term raises
        `LeadershipLost`. Work that does not stop when it is cancelled ends the process.
        """
        # The options are checked as flags are, and `--server` is the only flag with another name.
        options = dict(locals(), server=servers)
        del options["self"], options["servers"]
        texts = ("lock", "lock_kind", "identity", "preset", "label_pod", "listen", "context")
        for name in (*texts, "webhook_listen"):
            if not isinstance(options[name], str | None):
                raise TenureError(f"{name} cannot be {options[name]!r}; give {name} as a string")
        if not isinstance(leader_elect, bool):
            raise TenureError(f"leader_elect cannot be {leader_elect!r}; give True or False")
        await self._run(argparse.Namespace(**options))

    def main(self, argv: Sequence[str] | None = None) -> NoReturn:
        """Read the flags, run until a signal, and exit. After `manifests`, print those instead."""
        sys.exit(exit_status(partial(self._main, list(sys.argv[1:] if argv is None else argv))))

    @cached_property
    def _parser(self) -> Parser:
        return command.new_parser()

    def _main(self, argv: list[str]) -> int:
        if argv[:1] == ["manifests"]:
            return command.print_manifests(self._declarations, self._parser, argv[1:])
        args = self._parser.parse_args(argv)
        vars(self.flags).update({name: getattr(args, name, None) for name in vars(self.flags)})
        return run_from_flags(self, args)

    async def _run(self, options: argparse.Namespace, **parts: Any) -> None:
        if self._loop:
            raise TenureError("this manager is already running; wait until that run has ended")
        declarations, in_code = self._declarations, self._declarations.namespaces
        declarations.check()
        if watched := vars(options).get("watch_namespace"):
            declarations.namespaces = check_namespaces(watched)
        self._loop = asyncio.get_running_loop()
        try:
            await run_manager(declarations, options, **parts)
        finally:
            declarations.reset()
            self._loop, declarations.namespaces = None, in_code


def run_from_flags(manager: Manager, args: argparse.Namespace) -> int:
    """Run a manager as a command. `args` has at least the flags of `add_election_flags`."""
    return command.run_until_signal(partial(manager._run, args), args)


def declarations_of(manager: Manager) -> Declarations:
    return manager._declarations
