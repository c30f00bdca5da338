"""Tables, content-addressed pieces and queries."""
