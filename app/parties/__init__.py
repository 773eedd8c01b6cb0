"""A role with its keys, its peers' cards, the terms, calls and receipts. A party does no I/O.

Cards, terms and messages are bytes that may travel. `bytes(party)` is secret. Store it before sending what a call has
returned, or a restart could answer or split a round twice.
"""
