"""The grants that the manual gives a scheduler."""

import re
from pathlib import Path

PROJECT = Path(__file__).parents[3]
[SCHEDULER] = re.findall(
    r"^```sql\n(.*?)^```", (PROJECT / "docs/admission.md").read_text(), re.DOTALL | re.MULTILINE
)[:1]
