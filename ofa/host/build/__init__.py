"""`ofa build`: making the image, in cached stages. This runs on the host."""
