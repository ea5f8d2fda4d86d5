"""`rowtide data`"""

from rowtide_app.cli.common import group
from rowtide_app.cli.data import (
    accounts,
    collections,
    elements,
    files,
    looking,
    metadata,
    oversight,
    replicas,
    rules,
    scopes,
    subscriptions,
)

app = group("Keep copies of files where rules say.")

for module in (
    files,
    looking,
    collections,
    oversight,
    elements,
    scopes,
    metadata,
    rules,
    replicas,
    subscriptions,
    accounts,
):
    module.register(app)
