"""Classification into several classes, one a row, scored by accuracy and cross-entropy."""
