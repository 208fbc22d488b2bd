"""Every run's facts, results and changes, in SQLite."""
