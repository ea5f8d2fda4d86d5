"""`rowtide data`"""

import typer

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

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Keep copies of files where rules say.")

for module in (files, looking, collections, oversight):
    module.register(app)

for module in (elements, scopes, metadata, rules, replicas, subscriptions, accounts):
    module.register(app)
