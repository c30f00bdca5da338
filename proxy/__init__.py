"""The mitmproxy addon: it relays traffic and copies model calls to the spool."""
