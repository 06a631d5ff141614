"""What costs most."""
