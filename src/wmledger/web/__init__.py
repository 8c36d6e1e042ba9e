"""The HTTP API and the console: they parse, call `Ledger` and display. A replica keeps no ledger state."""
