"""Where events come from: the proxy's spool, and capture files."""
