from icl_lab.prompts.ciphers import Cipher


class Collapse(Cipher):
    """Every ciphered token becomes the first of its band."""

    name = "collapse"

    def demonstration(self, symbols, key, rng):
        return key.members[key.bands.start[key.place[symbols]]]
