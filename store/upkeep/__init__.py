"""Backing up, moving, pruning and deleting."""
