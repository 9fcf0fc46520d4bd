"""The `Network`: its parameters on each device, and the passes that leave them unchanged."""
