"""From a file as it was saved to a frame of numbers and text."""
