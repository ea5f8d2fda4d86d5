"""The media types of the HTTP API."""

ARROW = "application/vnd.apache.arrow.stream"
CSV = "text/csv"
JSON = "application/json"
JSON_LINES = "application/x-ndjson"
TSV = "text/tab-separated-values"

CHANGES = "application/vnd.rowtide.changes"
"""The SDK's form of a subscription, which `frames.py` writes and reads."""

CHECKED_TUPLES = "application/vnd.rowtide.tuples"
"""The SDK's own: an Arrow stream of Avro `value`s, each a tuple or, if `suspended`, an entry for suspense."""
