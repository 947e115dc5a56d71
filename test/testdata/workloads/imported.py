__import__("witness").witness()
