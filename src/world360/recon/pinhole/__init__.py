"""How an ordinary camera turned and travelled, and its lens."""
