"""What can be judged, and how each is started or opened."""
