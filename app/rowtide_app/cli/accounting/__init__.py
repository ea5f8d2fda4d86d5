"""`rowtide accounting`"""

import typer

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Charge schedulers' jobs to projects.")

# Collecting.

# Set-up and reports.

# Schedulers and directories.
