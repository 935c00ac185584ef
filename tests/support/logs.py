"""Log lines as client-go and its neighbours write them. Times are seconds after `EPOCH`."""

from datetime import UTC, datetime

from support.objects import EPOCH, at

URL = "https://192.0.2.1:443/apis/coordination.k8s.io/v1/namespaces/ns/leases/op?timeout=5s"
TIMEOUT = f'Get "{URL}": context deadline exceeded'
REFUSED = f'Get "{URL}": dial tcp 192.0.2.1:443: connect: connection refused'


def klog(seconds, words, level="I", hours=0):
    """`hours` is the zone of the program's clock."""
    moment = datetime.fromtimestamp(EPOCH + seconds + 3600 * hours, UTC)
    return f"{level}{moment:%m%d %H:%M:%S.%f}       1 elector.go:12] {words}\n"


def stamped(seconds, words, level="I"):
    return f"{at(seconds)} {klog(seconds, words, level)}"


def journal(seconds, unit, words, host="node-a"):
    return f"{datetime.fromtimestamp(EPOCH + seconds, UTC):%b %d %H:%M:%S} {host} {unit}: {words}\n"


def won(seconds=-600, lock="ns/op", line=stamped):
    return line(seconds, f"successfully acquired lease {lock}")


def failed(seconds, error, lock="ns/op", line=stamped):
    return line(seconds, f"error retrieving resource lock {lock}: {error}", "E")


def lost(seconds=0, lock="ns/op", line=stamped):
    return line(seconds, f"failed to renew lease {lock}: timed out waiting for the condition")


def loss(*errors, seconds=0, lock="ns/op", line=stamped):
    """A term that ends at `seconds`, after these errors, which are two seconds apart."""
    times = range(seconds - 2 * len(errors), seconds, 2)
    tries = (failed(time, error, lock, line) for time, error in zip(times, errors, strict=True))
    return won(seconds - 600, lock, line) + "".join(tries) + lost(seconds, lock, line)
