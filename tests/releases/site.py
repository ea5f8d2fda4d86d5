"""Where a kept site's parts lie. It names them through the current folder, so it can be unpacked anywhere."""

import json
from pathlib import Path

KEPT = Path(__file__).parent / "kept"
HERE = "/proc/self/cwd"
VARIABLES = {
    "ROWTIDE_ORIGIN": "release",
    "ROWTIDE_SPOOL_DIR": "spool",
    "ARCHIVE_URL": f"{HERE}/archives",
    "SHOP_URL": f"sqlite:///{HERE}/shop.db",
    "COPY_URL": f"sqlite:///{HERE}/copy.db",
}


def answer(db, sql):
    """Its rows as JSON would keep them, in a fixed order."""
    return [json.loads(row) for row in sorted(json.dumps(row, default=str) for row in db.execute(sql))]
