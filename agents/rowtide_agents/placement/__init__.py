"""The placement agent, which judges policies by the query log and finds the copies that would help."""
