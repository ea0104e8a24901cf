"""The servers that a gateway or a host is pointed at. They record each request and inject faults."""
