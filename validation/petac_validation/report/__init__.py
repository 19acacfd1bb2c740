"""The validation report of a batch of records: its figures, its page and its files."""
