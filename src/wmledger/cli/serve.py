"""`serve`."""

import click

from wmledger.cli import output
from wmledger.cli.options import location
from wmledger.model.errors import needs_extra
from wmledger.web.settings import Settings

PEM_FILE = click.Path(exists=True, dir_okay=False)


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="Any but a loopback address needs TLS.")
@click.option("--port", default=8000, show_default=True, type=click.IntRange(0, 65535), help="0 takes a free one.")
@click.option("--tls-cert", type=PEM_FILE, help="The certificate chain, in PEM.")
@click.option("--tls-key", type=PEM_FILE, help="Its private key, in PEM.")
@click.option("--behind-tls-proxy", is_flag=True, help="State that a proxy in front of this server provides TLS.")
@click.option(
    "--max-body-bytes",
    default=Settings.max_body_bytes,
    show_default=True,
    type=click.IntRange(1024),
    metavar="N",
    help="The largest request.",
)
@click.option(
    "--public-rate",
    default=Settings.public_rate,
    show_default=True,
    type=click.IntRange(1),
    metavar="N",
    help="Detections a minute for each public token, on this replica.",
)
def serve(
    host: str,
    port: int,
    tls_cert: str | None,
    tls_key: str | None,
    behind_tls_proxy: bool,
    max_body_bytes: int,
    public_rate: int,
) -> None:
    """Run the HTTP API and the console.

    Both need a token from `wmledger token create`. Several replicas can share one ledger.

    \b
    Example:
      wmledger serve --port 8000
    """
    if bool(tls_cert) != bool(tls_key):
        raise click.UsageError("--tls-cert and --tls-key go together")
    with needs_extra("server"):
        from wmledger.web.app import create_app
        from wmledger.web.server import check_exposure, run
    from wmledger.ledger import Ledger

    settings = Settings(max_body_bytes, public_rate, https=bool(tls_cert) or behind_tls_proxy)
    check_exposure(host, settings.https)
    # Not `open_ledger`: requests must not draw progress bars on the server's terminal.
    with Ledger(location()) as ledger:
        if not ledger.status().has_master_key:
            output.note("The master key is missing: this replica can answer audit queries, but not detect or write.")
        if not ledger.tokens():
            output.note("There is no token yet. Make one with: wmledger token create NAME --role admin")
        run(create_app(ledger, settings), host, port, tls_cert, tls_key, lambda url: output.note(f"Serving on {url}"))
