"""Which addresses a tenant's broker may have. No I/O."""

from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network

# A gateway turns these into the IPv4 address in their last 32 bits (RFC 6052).
NAT64 = ip_network("64:ff9b::/96")
GLOBAL_UNICAST = ip_network("2000::/3")
# Python calls some of these global: protocol assignments, which include Teredo, and 6to4.
NOT_PUBLIC = tuple(map(ip_network, ("192.0.0.0/24", "2001::/23", "2002::/16")))
# Cloud metadata services that are outside the link-local ranges.
METADATA_SERVICES = set(
    map(ip_address, ("fd00:ec2::254", "100.100.100.200", "168.63.129.16", "192.0.0.192"))
)


def parse(text: str) -> Address:
    """Return the address that a packet for `text` ends up at."""
    address = ip_address(text.partition("%")[0])
    if isinstance(address, IPv6Address) and (address.ipv4_mapped or address in NAT64):
        return IPv4Address(address.packed[-4:])
    return address


def is_local(text: str) -> bool:
    """Whether the address is the manager's own pod, its node's link, or a metadata service."""
    ip = parse(text)
    return ip.is_loopback or ip.is_link_local or ip.is_unspecified or ip in METADATA_SERVICES


def is_public(address: Address) -> bool:
    unicast = address in GLOBAL_UNICAST if address.version == 6 else not address.is_multicast
    return unicast and address.is_global and not any(address in each for each in NOT_PUBLIC)


@dataclass(frozen=True)
class Reach:
    """What the manager may dial for a namespaced broker: public addresses, and its tenant's own."""

    # The addresses and ports of the Services of the broker's namespace.
    own: frozenset[tuple[Address, int]] = frozenset()
    # The cluster's networks, which may be made of public addresses.
    cluster: tuple[Network, ...] = ()
    # The networks that the admin has opened to all tenants.
    opened: tuple[Network, ...] = ()

    def allows(self, host: str, port: int) -> bool:
        address, local = parse(host), is_local(host)
        # A wide network is not meant to open the metadata service that happens to lie in it.
        opened = (each for each in self.opened if not local or each.num_addresses == 1)
        if (address, port) in self.own or any(address in each for each in opened):
            return True
        return not local and is_public(address) and not any(address in n for n in self.cluster)
