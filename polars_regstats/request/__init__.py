"""What a call asks for: its columns, options and limits, checked before the work starts."""
