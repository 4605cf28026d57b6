"""Near ties and rounding boundaries: the only places where a right kernel may differ from the truth by a whole step."""
