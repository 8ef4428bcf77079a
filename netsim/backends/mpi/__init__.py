"""One node a process, with real messages. Importing this package does not start MPI; `launch.join` does."""
