"""One result against its reference: volumes in, a record out."""
