"""What people have decided. It outlasts a reanalysis."""
