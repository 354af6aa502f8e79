"""Call records: writing, reading and viewing them."""
