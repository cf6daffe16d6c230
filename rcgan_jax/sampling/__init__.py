"""Loading a trained network and drawing samples."""
