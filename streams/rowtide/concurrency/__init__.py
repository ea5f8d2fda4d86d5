"""Threads and tasks."""
