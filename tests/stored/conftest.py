collect_ignore = ["write_version_1.py"]
