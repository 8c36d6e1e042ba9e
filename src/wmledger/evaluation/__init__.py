"""Measures schemes and keys. Every verdict counted here comes from `verdicts.judge`, as `detect`'s does."""
