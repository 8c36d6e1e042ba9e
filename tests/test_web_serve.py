"""`wmledger serve` as a process."""

import runpy
import signal
import socket
import ssl
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

import httpx
import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from wmledger import Ledger, RefusedError
from wmledger.web.server import check_exposure


def write_certificate():
    key, now = Ed25519PrivateKey.generate(), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=test")
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    draft = draft.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False)
    Path("cert.pem").write_bytes(draft.sign(key, None).public_bytes(Encoding.PEM))
    Path("key.pem").write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))


def test_only_loopback_is_served_in_the_clear():
    for host in ("127.0.0.1", "::1", "localhost"):
        check_exposure(host, encrypted=False)
    for host in ("0.0.0.0", "::", "", "localhost.invalid"):
        check_exposure(host, encrypted=True)
        with pytest.raises(RefusedError, match="--behind-tls-proxy"):
            check_exposure(host, encrypted=False)


def test_serve_says_why_it_cannot_start(cli):
    # There is no ledger yet, so this could not listen even if the address were let through.
    assert "not a loopback address" in cli("serve", "--host", "0.0.0.0", code=1).output
    Ledger.create("wmledger.db").close()
    Path("empty.pem").touch()
    assert "go together" in cli("serve", "--tls-cert", "empty.pem", code=2).output
    assert "PEM" in cli("serve", "--port", 0, "--tls-cert", "empty.pem", "--tls-key", "empty.pem", code=1).output
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "cannot listen" in cli("serve", "--port", taken.getsockname()[1], code=1).output


def test_serve_speaks_tls_limits_chunked_bodies_and_stops_cleanly():
    with Ledger.create("wmledger.db") as ledger:
        headers = {"Authorization": f"Bearer {ledger.create_token('desk', 'analyst').token}"}
    write_certificate()
    options = ["--port", "0", "--tls-cert", "cert.pem", "--tls-key", "key.pem", "--max-body-bytes", "2000"]
    with subprocess.Popen([sys.executable, "-m", "wmledger", "serve", *options], stderr=subprocess.PIPE) as process:
        try:
            url = process.stderr.readline().decode().split()[-1]
            assert url.startswith("https://127.0.0.1:")
            trust = ssl.create_default_context(cafile="cert.pem")
            with httpx.Client(base_url=url, verify=trust, headers=headers, trust_env=False, timeout=30) as client:
                assert "Strict-Transport-Security" in client.get("/health").raise_for_status().headers
                assert client.post("/v1/detections", content=iter([b" " * 1000] * 3)).status_code == 413
            process.send_signal(signal.SIGINT)
            assert (process.wait(30), process.stderr.read()) == (0, b"")
        finally:
            process.kill()


def test_two_replicas_lose_nothing_when_one_is_killed(postgres):
    script = runpy.run_path(str(Path(__file__).parent.parent / "scripts" / "load_test.py"))
    report = script["measure"](postgres.new_database(), seconds=3, clients=8)
    assert (report["lost"], report["doubled"], report["rotations_missed"]) == (0, 0, 0)
    assert report["interrupted"] > 0
    assert report["verified_to"] > report["acknowledged"] > 0
