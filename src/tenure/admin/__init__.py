"""An administrator's jobs: stuck namespaces, orphans and storage migration."""
