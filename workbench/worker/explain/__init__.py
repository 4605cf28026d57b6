"""From a wrong element, a hang or a fault to the line that made it."""
