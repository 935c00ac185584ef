"""The methods of `tenure.Manager` that declare webhooks."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar, overload

from tenure.errors import TenureError
from tenure.kube.selectors import label_selector
from tenure.runtime.cache.store import Cache
from tenure.runtime.declaring import T, accepts, cache_of, checked
from tenure.runtime.spec.declarations import Declarations, stored_name
from tenure.runtime.webhooks.configurations import check_operations
from tenure.runtime.webhooks.reviews import Admission, Conversion

R = TypeVar("R")
USUAL = ("CREATE", "UPDATE")


class Admits(Protocol[T]):
    """A decorator for a function of a new object, the old one or None, and optionally a context."""

    @overload
    def __call__(self, function: Callable[[T, T | None], R], /) -> Callable[[T, T | None], R]: ...

    @overload
    def __call__(
        self, function: Callable[[T, T | None, Any], R], /
    ) -> Callable[[T, T | None, Any], R]: ...


class DeclaringWebhooks:
    """The methods of `Manager` that declare webhooks. Every replica serves them."""

    _declarations: Declarations

    def validate(
        self,
        resource: str | Cache[T],
        *,
        operations: Sequence[str] = USUAL,
        name: str | None = None,
    ) -> Admits[T]:
        """Decorate `check(obj, old)`, which refuses a request by raising `PermanentError`.

        `old` is None for a creation, and `obj` for a deletion. A third parameter gets a `ctx` that
        can read. A rule that CEL can express is better given to `crd`, which needs no replica.
        """
        return self._admission(resource, operations, name, mutates=False)

    def mutate(
        self,
        resource: str | Cache[T],
        *,
        operations: Sequence[str] = USUAL,
        name: str | None = None,
    ) -> Admits[T]:
        """Decorate a function like that of `validate`, which edits `obj` in place."""
        return self._admission(resource, operations, name, mutates=True)

    def convert(
        self, source: Cache[T], target: Cache[Any]
    ) -> Callable[[Callable[[T], R]], Callable[[T], R]]:
        """Decorate `convert(obj)`, which takes one version of a `crd` and returns another's spec.

        It may instead return a mapping with `spec`, and a `status` or `metadata` that differ too.
        """
        start, end = map(self._declarations.definition_of, (source, target))
        if not (start and end) or start is end or start.resource.name != end.resource.name:
            raise TenureError("give convert two versions of one kind, as manager.crd returned them")

        def register(function: Callable[[T], R]) -> Callable[[T], R]:
            self._declarations.conversions.append(Conversion(start, end, checked(function, "obj")))
            return function

        return register

    def _admission(
        self, resource: str | Cache[T], operations: Sequence[str], name: str | None, mutates: bool
    ) -> Admits[T]:
        declared, cache, chosen = (
            self._declarations,
            cache_of(resource),
            check_operations(operations),
        )
        label_selector(labels := cache._selectors[0])

        def register(function: Any) -> Any:
            taken = [each.name for each in declared.admissions if each.mutates == mutates]
            wants_context = not accepts(function, 2)
            admission = Admission(
                stored_name(function, name, taken),
                mutates,
                cache._name,
                cache._shape,
                labels,
                bool(declared.definition_of(cache)),
                chosen,
                checked(function, "obj", "old", *["ctx"] * wants_context),
                wants_context,
            )
            declared.admissions.append(admission)
            return function

        return register
