"""What a network is, apart from the values of its parameters."""
