"""The tables, as queries see them. The migrations own their definition; a test compares the two."""

from sqlalchemy import BigInteger, Column, LargeBinary, MetaData, Table, Text

REVISION = "0001"
metadata = MetaData()


def _table(name: str, numbers: str = "", texts: str = "", blobs: str = "") -> Table:
    kinds = ((numbers, BigInteger), (texts, Text), (blobs, LargeBinary))
    return Table(name, metadata, *(Column(column, kind) for columns, kind in kinds for column in columns.split()))


events = _table("events", "position valid_at recorded_at target", "type deployment", "identity hash body")
nodes = _table("nodes", "level number", blobs="hash")
tokenizers = _table("tokenizers", texts="digest", blobs="definition")
secrets = _table("secrets", texts="name", blobs="sealed")
contents = _table("contents", "position", blobs="sealed")
revisions = _table("revisions", "since until target valid_at", "deployment", "body")
arrivals = _table("arrivals", "block earliest")
fingerprints = _table("fingerprints", "fingerprint valid_second position")
head = _table("head", "size recorded_at catalog_position", "checkpoint", "frontier")
unsorted = fingerprints.to_metadata(MetaData(), name="unsorted")
"""A temporary table in which `rebuild` gathers fingerprints."""

PROJECTIONS = (revisions, arrivals, fingerprints)
