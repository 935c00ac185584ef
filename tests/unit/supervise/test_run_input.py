"""Input that `tenure run` refuses before it talks to any cluster."""

import pytest

from tenure.cli import main


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--lock a/b --lease-duration 10s -- true", "longer than the renew deadline (10s)"),
        ("--lock a/b --retry-period 9s -- true", "over 1.2 times the retry period (9s)"),
        ("--lock a/b --retry-period 0s -- true", "must be positive"),
        ("--lock a/b --lease-duration 15500ms -- true", "whole seconds"),
        ("--lock a/b --lease-duration 15 -- true", "as in 15s"),
        ("--lock a/b --lease-duration 9999h -- true", "between 0s and 24h"),
        ("--lock a/b --grace=-1s -- true", "out of range"),
        ("--lock a/b --preset quick -- true", "invalid choice"),
        ("--lock A/b -- true", "not a lock name"),
        ("--lock a/b/c -- true", "not a lock name"),
        ("--lock /b -- true", "not a lock name"),
        ("--lock a/.. -- true", "not a lock name"),
        ("--lock a/b --identity=\x1b -- true", "not an identity"),
        ("--lock a/b -- no-such-program", "cannot run 'no-such-program'"),
        ("--lock a/b --lock-kind secrets -- true", "invalid choice"),
        ("--lock a/b --leader-elect=maybe -- true", "true or false"),
        ("--lock a/b --leader-elect-resource-name c -- true", "different locks"),
        ("--lock a/b --label-pod role -- true", "give KEY=VALUE"),
        ("--lock a/b --label-pod a=b,c=d -- true", "give KEY=VALUE"),
        ("--leader-elect=false --label-pod a=b -- true", "needs an election"),
        ("--lock a/b --state-dir= -- true", "--state-dir is empty"),
        ("--lock a/b", "no command to run"),
        ("-- true", "--lock"),
        ("--lock a/b -- true", "tenure sandbox up"),
    ],
)
def test_bad_input_gets_one_line(flags, cause, capsys):
    assert main(["run", *flags.split(" ")]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (b"#!/no/such\n", "no interpreter '/no/such'"),
        (b"#!/bin/sh\r\ntrue\r\n", "Unix line endings"),
        (b"true\n", "#!/bin/sh"),
    ],
)
def test_a_script_that_the_kernel_would_refuse_gets_one_line(script, cause, tmp_path, capsys):
    path = tmp_path / "script"
    path.write_bytes(script)
    path.chmod(0o755)
    assert main(["run", "--lock", "a/b", "--", str(path)]) == 2
    assert cause in capsys.readouterr().err
