"""Everything that comes from outside as files or loose values: rows, engine logs, dates and configs."""
