"""Reads the logs of batch schedulers as rows of one table of jobs."""
