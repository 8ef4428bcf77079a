"""One run: `launch` starts it on either backend, and the one loop trains its nodes."""
