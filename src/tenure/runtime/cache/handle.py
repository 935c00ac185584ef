"""`tenure.Cache`: how a program reads a cache of whichever run is in progress."""

import builtins
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import msgspec

from tenure.errors import TenureError
from tenure.kube.objects import join_key
from tenure.runtime.cache.entry import Entry
from tenure.runtime.cache.store import CacheUnusable, Store
from tenure.runtime.spec.declarations import CacheSpec, name_of

T = TypeVar("T")


class Cache(Generic[T]):
    """The objects of one resource. Made by `Manager.cache`; every read returns a fresh copy.

    A read raises `TenureError` whenever the cache does not know what exists.
    """

    def __init__(self, spec: CacheSpec, find: Callable[[CacheSpec], Store | None]) -> None:
        self.spec, self._find = spec, find

    def get(self, name: str, namespace: str | None = None) -> T | None:
        """Return one object, or None if it does not exist."""
        store = self._store(namespace)
        entry = store.entries.get(join_key(namespace, name))
        return _read(store, entry) if entry else None

    def keys(
        self, index: str | None = None, value: str = "", *, namespace: str | None = None
    ) -> builtins.list[str]:
        """The `namespace/name` of every object, or of those that `index` files under `value`."""
        store = self._store(namespace)
        keys = sorted(store.indexes[index].get(value, ()) if index else store.entries)
        return [key for key in keys if key.startswith(f"{namespace}/")] if namespace else keys

    def list(
        self,
        index: str | None = None,
        value: str = "",
        *,
        namespace: str | None = None,
        skip_unfit: bool = False,
    ) -> builtins.list[T]:
        """Every object, or those that `index` files under `value`.

        One that does not fit the cache's type raises `msgspec.ValidationError`, unless `skip_unfit`
        leaves it out. Do not take an object for deleted because such a list lacks it.
        """
        store, objects = self._store(namespace), []
        for key in self.keys(index, value, namespace=namespace):
            try:
                # For a reader in a thread, the object may have gone since.
                if entry := store.entries.get(key):
                    objects.append(_read(store, entry))
            except msgspec.ValidationError as error:
                if not skip_unfit:
                    raise msgspec.ValidationError(
                        f"{key} does not fit the cache of {self.spec.resource}: {error}. "
                        "Correct it, or list with skip_unfit=True to leave it out"
                    ) from None
        return objects

    def _store(self, namespace: str | None = None) -> Store:
        if not (store := self._find(self.spec)):
            raise CacheUnusable(
                f"the cache of {self.spec.resource} is not running; read it in a reconciler or a "
                "while_leading task"
            )
        return store.readable(namespace)


def _read(store: Store, entry: Entry) -> Any:
    return entry.decode(store.decode) if store.spec.type else entry.partial()


def spec_of(resource: object, *, owned_by: str = "", type: object = None) -> CacheSpec:
    """Return what a cache stands for, or a new cache for a resource's name."""
    if isinstance(resource, Cache):
        return resource.spec
    if not isinstance(resource, str):
        raise TenureError(
            f"{name_of(resource)} is not a resource; give a name such as secrets, or what "
            "manager.crd or manager.cache returned"
        )
    return CacheSpec(resource, type=type, owned_by=owned_by)
