"""Fixed effects and robust errors."""
