"""Access to hosts, devices, the file system and the terminal."""
