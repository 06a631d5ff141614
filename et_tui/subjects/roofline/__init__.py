"""Each op against the device's peaks."""
