"""What is compared, as those who make it and those who draw it both know it: runs, sweeps and forecasts."""
