"""Which producers are running, and how they say so."""
