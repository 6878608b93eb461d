"""One file for each part of the console. A page calls the public API, and shows the answer."""
