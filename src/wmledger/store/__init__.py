"""SQL and sealing. One code path serves SQLite and PostgreSQL; `database` and `statements` hold what differs."""
