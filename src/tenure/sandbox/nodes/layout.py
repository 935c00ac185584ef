"""The names and addresses on a sandbox's private network."""

HUB = "hub"
MOST_NODES = 9
GATEWAY = "10.0.0.254"
API_PORT = 6443
SERVICES, API_SERVICE = "10.96.0.0/16", "10.96.0.1"


def node_name(index: int) -> str:
    return f"node-{index}"


def master_address(index: int) -> str:
    return f"10.0.0.{10 + index}"


def node_address(index: int) -> str:
    return f"10.0.0.{20 + index}"


def pod_subnet(index: int) -> str:
    return f"10.244.{index}.0/24"
