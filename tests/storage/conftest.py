from tests.stores import places, s3_server, webdav_server  # noqa: F401
