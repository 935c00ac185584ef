"""Which refusals are taken as final."""

import pytest

from tenure.kube import throttle
from tenure.kube.errors import ApiError
from tenure.kube.resources import PODS, Resource

QUOTA = ApiError(409, {"reason": "Conflict", "details": {"kind": "resourcequotas"}}, 0.001)
EXISTS = ApiError(409, {"reason": "AlreadyExists", "details": {"kind": "pods"}})
FORBIDDEN = ApiError(403, retry_after=0.001)


def failing(errors):
    async def request():
        if errors:
            raise errors.pop()
        return "done"

    return request


def test_a_quotas_conflict_is_not_the_objects():
    assert EXISTS.is_conflict(PODS) and not QUOTA.is_conflict(PODS)
    assert QUOTA.is_conflict(Resource("", "v1", "resourcequotas", "ResourceQuota"))
    assert not ApiError(409).is_conflict(PODS)


async def test_passing_refusals_are_outlasted_and_a_conflict_is_not():
    api = throttle.Throttle(None, None, throttle.REFUSALS)
    assert await api.repeat(failing([FORBIDDEN] * 20)) == "done"
    assert await api.repeat(failing([QUOTA] * 3)) == "done"
    with pytest.raises(ApiError, match="409"):
        await api.repeat(failing([EXISTS]))


async def test_a_lasting_403_is_raised_and_the_next_is_believed(monkeypatch):
    monkeypatch.setattr(throttle, "DOUBT", 0.01)
    api = throttle.Throttle(None, None)
    for errors in ([FORBIDDEN] * 1000, [FORBIDDEN]):
        with pytest.raises(ApiError, match="403"):
            await api.repeat(failing(errors))
