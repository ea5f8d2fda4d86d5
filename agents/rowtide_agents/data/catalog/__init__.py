"""The file catalog: its rows, its transactions, and the outbox that publishes them."""
