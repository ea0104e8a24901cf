"""The access matrix: operation x credential x session x message form, with its controls and its effects."""
