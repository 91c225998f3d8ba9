"""Building the image, in cached stages."""
