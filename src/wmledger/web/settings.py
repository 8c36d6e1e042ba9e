"""What an operator chooses about a replica. Importing this needs no extra."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    max_body_bytes: int = 8 << 20
    public_rate: int = 30
    """Detections a minute, for each `public` token on each replica."""
    https: bool = False
    """Browsers reach the service over TLS, its own or a proxy's."""
