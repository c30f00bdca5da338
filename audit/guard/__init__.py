"""The guard's decisions: whether to refuse a call, and how to put an anchor back."""
