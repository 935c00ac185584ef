"""The name under which a handover repeats its requests."""

from tenure.kube.retry import Retry

patiently = Retry.STARTING.run
