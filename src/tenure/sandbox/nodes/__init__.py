"""Real kubelets for a sandbox, as one unprivileged user, in namespaces of their own.

A *hub* process holds a user, a mount and a network namespace. The control plane runs there, and the
hub's bridge joins the nodes, each of which has further namespaces of its own.
"""
