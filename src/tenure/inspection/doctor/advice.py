"""What each root cause means, and what to do about it."""

from tenure.inspection.clues import RootCause

LONGER = (
    "To ride out such moments, raise the lease duration, renew deadline and retry period on every "
    "replica, for example to 137s, 107s and 26s."
)
# A clause that completes "… because", and the advice.
ADVICE = {
    RootCause.ETCD_SLOW: (
        "etcd did not answer in time",
        "Give etcd a fast disk of its own, and look for what else was using its disk or CPU, such "
        f"as a backup. Its etcd_disk_wal_fsync_duration_seconds should stay under 10ms. {LONGER}",
    ),
    RootCause.ETCD_DOWN: (
        "{member} was down, or could not be reached",
        "See whether that member runs, with etcdctl endpoint health --cluster, and read its log. "
        f"Restart members one at a time, and move etcd's leadership away first. {LONGER}",
    ),
    RootCause.ETCD_FULL: (
        "etcd had used up its quota of space, and refused every write",
        "Run etcdctl compact, then etcdctl defrag on one member at a time, then etcdctl alarm "
        "disarm. See what filled it in apiserver_storage_objects, or raise "
        "--quota-backend-bytes.",
    ),
    RootCause.API_UNREACHABLE: (
        "the API server could not be reached",
        "Check the API servers for restarts, and the load balancer or network on the way to them. "
        + LONGER,
    ),
    RootCause.API_OVERLOADED: (
        "the API server turned its requests away as too many",
        "Find the client that floods it, by apiserver_flowcontrol_rejected_requests_total. Give "
        "these Lease requests a FlowSchema with the priority level leader-election.",
    ),
    RootCause.CLIENT_THROTTLED: (
        "the program's own rate limiter held its requests back",
        "Give the elector a client of its own, or raise the program's QPS and burst "
        "(--kube-api-qps, --kube-api-burst).",
    ),
    RootCause.FORBIDDEN: (
        "RBAC denied it the lock",
        "Let its account get, create and update the lock. If it could before, find what changes "
        "its Role or RoleBinding.",
    ),
    RootCause.UNAUTHORIZED: (
        "the API server did not accept its credentials",
        "Restart the pod for a new token. If this comes back, check that the program re-reads its "
        "token file, and that its ServiceAccount was not re-created. More rights will not help.",
    ),
    RootCause.CERTIFICATE: (
        "a certificate was refused",
        "Renew the certificate that the quoted line is about, or correct the CA that is trusted, "
        "and restart what uses it. With kubeadm, see kubeadm certs check-expiration.",
    ),
    RootCause.DNS: (
        "the API server's name did not resolve",
        "Mend the resolver in the quoted line, or give the program the API server's address. A pod "
        "on the host's network uses the node's resolver.",
    ),
    RootCause.WEBHOOK: (
        "admission control failed or denied its writes",
        "Restore the webhook or policy in the quoted line, and leave Leases and other locks out of "
        "its rules.",
    ),
    RootCause.NAMESPACE_TERMINATING: (
        "its namespace is being deleted",
        "Let the deletion finish, then create the namespace and install the program again. More "
        "rights will not help. If the deletion is stuck, see tenure namespace explain.",
    ),
    RootCause.PROCESS_STALLED: (
        "the process, or its whole node, stood still",
        "Look for a paused or migrated virtual machine, swapping, or a CPU limit that throttles "
        f"the container. {LONGER}",
    ),
    RootCause.CLOCK_SKEW: (
        "a clock is wrong",
        "Correct the clocks of this node and of the masters, and keep them in step with NTP. Do "
        "not replace the certificates unless they were issued by the wrong clock.",
    ),
    RootCause.LOCK_STOLEN: (
        "another writer took or removed the lock before it had expired",
        "Check that every replica has an identity of its own and the same lease duration, and "
        "that no other program, person or GitOps tool writes this lock.",
    ),
    RootCause.UNKNOWN: (
        "",
        "Collect the logs of etcd and the API servers for that minute, the kernel log of the "
        "leader's node (journalctl -k), and the pod's whole log with --previous --timestamps. "
        "Then give them all to tenure doctor --from.",
    ),
}


def because(cause: RootCause, member: str = "") -> str:
    """Return the end of a sentence that reports a loss."""
    clause = ADVICE[cause][0].format(member=f"etcd's member {member}" if member else "etcd")
    return f", because {clause}." if clause else ". The evidence does not show why."


def advice_for(cause: RootCause) -> str:
    return ADVICE[cause][1]
