"""The words of the domain: events, keys, times, results and errors. Imports nothing above."""
