"""Usage accounting: jobs are charged to projects' allocations, in a double-entry ledger."""
