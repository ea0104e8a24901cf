"""A small correct gateway, which runs the suite's mock backend in the same process."""
