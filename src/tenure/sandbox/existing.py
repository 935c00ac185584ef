"""A cluster that is running already, for trials to use in place of a sandbox."""

import os
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

from tenure.errors import TenureError


@dataclass(frozen=True)
class ExistingCluster:
    """The cluster of one kubeconfig `context`, such as kind's. Its user must be an administrator.

    A manager with webhooks needs a `webhook_host`: an address of this machine that the API server
    can reach.

    ```python
    with Trial(manager, ExistingCluster("kind-kind")) as trial:
        trial.apply(database)
    ```
    """

    context: str
    _: KW_ONLY
    kubeconfig: str | os.PathLike[str] | None = None
    webhook_host: str | None = None
    has_controllers: ClassVar[bool] = True

    def __post_init__(self) -> None:
        # pytest imports this module on every run.
        from yarl import URL

        if not self.context:
            raise TenureError("a trial never uses the current context; name one, as in kind-kind")
        try:
            URL.build(host=self.webhook_host or "localhost")
        except ValueError:
            raise TenureError(
                f"{self.webhook_host!r} is not a host; give a name or an address, with no port"
            ) from None
