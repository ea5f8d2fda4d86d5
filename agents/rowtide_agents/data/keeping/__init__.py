"""How rules, locks, replicas and collections bear on one another. All of it is within one transaction."""
