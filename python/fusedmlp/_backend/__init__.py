"""What a device is asked to do, and the checked values that it is given."""
