"""Cost files, class names and class frequencies, as people save them."""
