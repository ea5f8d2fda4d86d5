"""What a process keeps on its own machine's disk."""
