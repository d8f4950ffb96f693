"""Old releases with known bugs, and the releases that fixed them."""
