"""What the commands share: their options, their output and their exit status."""
