"""`ctx.kube`: the client that a reconciler is given."""
