"""The console: pages rendered on the server, with no script and nothing loaded from outside."""
