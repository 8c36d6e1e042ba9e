"""SQL and sealing. One code path serves SQLite and PostgreSQL; `database` holds what differs."""
