"""The HTTP server and its page. It reads only what is uploaded, never a path or URL that a request names."""
