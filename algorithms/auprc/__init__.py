"""Methods that maximise average precision. They differ in how they estimate ranks, and in what they send."""
