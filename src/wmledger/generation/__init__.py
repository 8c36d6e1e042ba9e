"""The adapter to transformers. The only layer that imports torch."""
