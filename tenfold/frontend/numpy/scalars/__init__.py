"""Python's own numbers at run time: its operators, built-in functions and `math`."""
