"""`cathedge view`: a page for a browser on this machine."""
