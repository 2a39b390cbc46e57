"""One reader per data set format. `registry.py` defines their protocol and lists them."""
