"""Running one variant of a slow flow in `make test`, and all of them in `make test-full`."""

import pytest


def variants(cases, *, always):
    """The `cases` of a `parametrize`, each marked `full` except the one given as `always`."""
    assert always in cases
    return [
        case if case == always else pytest.param(case, marks=pytest.mark.full) for case in cases
    ]
