"""The entry point: `python launch.py [-m] key=value ...`. `--help` lists the keys."""

from icl_lab.cli.main import main

if __name__ == "__main__":
    main()
