"""Reports on a cluster, an account or a user, as HTML or PDF."""
