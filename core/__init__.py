"""Records, settings and decoding. Imports no other folder."""
