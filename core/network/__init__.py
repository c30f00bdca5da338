"""Hosts, certificates, and our own calls."""
