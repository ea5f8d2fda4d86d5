"""The view and the metrics behind the accounting dashboard."""

from importlib.resources import files

SQL = files("rowtide_app").joinpath("accounting_metrics.sql").read_text()
