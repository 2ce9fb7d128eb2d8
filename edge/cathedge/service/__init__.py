"""The running box: threads, sockets and health."""
