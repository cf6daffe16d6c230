"""From input files to files of samples."""
