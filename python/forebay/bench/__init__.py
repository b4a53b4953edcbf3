"""`forebay bench`. It needs the peers, which `make bench` installs."""
