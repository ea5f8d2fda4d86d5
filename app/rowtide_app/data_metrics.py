"""The views and the metrics behind the data management dashboard."""

from importlib.resources import files

SQL = files("rowtide_app").joinpath("data_metrics.sql").read_text()
