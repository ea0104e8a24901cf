"""Small servers modelled on vendors' API designs. Each module has one server, its defects and its command line."""
