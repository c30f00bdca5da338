"""Opens a store, and lets several processes write to it."""
