"""Loaded before tests/conftest.py imports any helper, so that helpers' assertions show their values too."""

import pytest

pytest.register_assert_rewrite("tests")
