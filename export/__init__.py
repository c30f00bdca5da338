"""Logs, tables, figures, the report and bundles, with pseudonyms."""
