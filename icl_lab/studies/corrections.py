"""Settings that keep a cell from reusing a run which an earlier release computed otherwise."""

from icl_lab.declarations import Settings


def corrected(**applies: object) -> Settings:
    names = [name for name in applies if applies[name]]
    return {"corrected": ",".join(names)} if names else {}
