"""Pure functions from other tools' output to records."""
