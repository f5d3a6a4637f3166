"""Non-detects: values that are known only to lie below a detection limit."""
