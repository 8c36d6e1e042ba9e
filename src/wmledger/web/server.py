"""Runs one replica. Tokens and content never cross a network in the clear by accident."""

import ipaddress
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress

import uvicorn
from fastapi import FastAPI

from wmledger.model.errors import InputError, RefusedError


def check_exposure(host: str, encrypted: bool) -> None:
    with suppress(ValueError):
        if host == "localhost" or ipaddress.ip_address(host).is_loopback:
            return
    if not encrypted:
        raise RefusedError(
            f"{host!r} is not a loopback address, so tokens would travel in the clear. "
            "Give --tls-cert and --tls-key, or --behind-tls-proxy if a proxy in front provides TLS"
        )


def run(app: FastAPI, host: str, port: int, cert: str | None, key: str | None, ready: Callable[[str], None]) -> None:
    """Serve until interrupted. `ready` is given the URL once the port is held; port 0 takes a free one."""
    config = uvicorn.Config(
        app,
        ssl_certfile=cert,
        ssl_keyfile=key,
        log_level="warning",
        server_header=False,
        proxy_headers=False,
        ws="none",
        timeout_graceful_shutdown=30,
    )
    try:
        config.load()
    except ssl.SSLError:
        raise InputError(f"{cert} and {key} are not a PEM certificate and its private key") from None
    is_v6 = ":" in host
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if is_v6 else socket.AF_INET, backlog=2048)
    except OSError as error:
        raise RefusedError(f"cannot listen on {host}, port {port}: {error.strerror}") from None
    with listener, suppress(KeyboardInterrupt):
        # Connections inherit this. Without it, a body waits some 40 ms for its headers to be acknowledged.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        ready(f"{'https' if cert else 'http'}://{f'[{host}]' if is_v6 else host}:{listener.getsockname()[1]}")
        uvicorn.Server(config).run([listener])
