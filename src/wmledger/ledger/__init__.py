"""The public API. `Ledger` owns the clock and the transactions; each of its jobs is one module here."""

from wmledger.ledger.access import Access
from wmledger.ledger.amendments import Amendments
from wmledger.ledger.erasure import Erasure
from wmledger.ledger.evaluations import Evaluations
from wmledger.ledger.evidence import Evidence
from wmledger.ledger.replay import Replay
from wmledger.ledger.upkeep import Upkeep


class Ledger(Evaluations, Replay, Amendments, Evidence, Erasure, Access, Upkeep):
    """A ledger of watermark provenance. One instance may be shared by threads.

    `Ledger(location)` opens one, and `Ledger.create(location)` makes one.
    """
