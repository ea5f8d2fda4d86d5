"""Files as rows to publish: CSV, TSV, JSON, JSON Lines, XML, Parquet and Avro, compressed or not."""

from rowtide_connectors.files.inference import infer_columns
from rowtide_connectors.files.input_file import InputFile
from rowtide_connectors.files.options import FileOptions
from rowtide_schemas.names import column_name

__all__ = ["FileOptions", "InputFile", "column_name", "infer_columns"]
