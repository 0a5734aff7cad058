"""The mesh of devices, the hosts that share it, and running an encoder on it."""
