"""`rowtide accounting`"""

import typer

from rowtide_app.cli.accounting import (
    adjusting,
    admission,
    export,
    feedback,
    ingest,
    ldap,
    reports,
    setting_up,
    status,
)

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Charge schedulers' jobs to projects.")

# Collecting.
for module in (ingest, export):
    module.register(app)

# Set-up and reports.
for module in (reports, status, setting_up, adjusting):
    module.register(app)

# Schedulers and directories.
for module in (admission, feedback, ldap):
    module.register(app)
