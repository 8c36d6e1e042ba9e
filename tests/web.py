"""A small ledger with a token for each role, and ways to serve it on loopback."""

import socket
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import uvicorn
from support import CONFIGS, Clock, outputs, tokenizer_file

from wmledger import Ledger
from wmledger.model.events import ROLES


@contextmanager
def story(location="wmledger.db"):
    """It is June. chat/1 has marked since January; nobody has yet said that it leaked in March."""
    clock, texts = Clock("2026-01-01"), outputs()
    with Ledger.create(location, clock=clock, actor="operator") as ledger:
        ledger.import_key("chat", "gumbel", CONFIGS["gumbel"], tokenizer_file())
        tokens = {role: ledger.create_token(f"{role}-token", role).token for role in ROLES}
        clock.set("2026-02-10")
        generation = ledger.record("chat", [{"id": f"r{i}", "text": texts[i]} for i in range(3)])[0].position
        edit = ledger.edit(generation, f"{texts[0]} A closing line was added.", editor="newsdesk").position
        clock.set("2026-02-20")
        early = ledger.detect({"id": "february-post", "text": texts[10]}).position
        clock.set("2026-04-15")
        late = ledger.detect({"id": "april-post", "text": texts[11]}).position
        matched = ledger.detect({"id": "quoted-answer", "text": texts[0].replace(" the ", " zebra ", 2)}).position
        clock.set("2026-06-10")
        yield SimpleNamespace(
            ledger=ledger,
            clock=clock,
            tokens=tokens,
            generation=generation,
            edit=edit,
            early=early,
            late=late,
            matched=matched,
        )


@contextmanager
def serving(app):
    """The app's URL. The port is listening before this returns, so an early request waits its turn."""
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()
