"""Rule files (AGENTS.md, CLAUDE.md and their kin): audited, and kept from evidence."""
