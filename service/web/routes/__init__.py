"""Every route but inference, which the gateway answers itself."""
