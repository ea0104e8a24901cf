"""From a URL to a profile that works: `inspect`, `init` and `doctor`."""
