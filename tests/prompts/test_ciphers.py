"""Keys and ciphers on made-up alphabets, over many seeds."""

from itertools import pairwise

import numpy as np
import pytest
from scipy.stats import chisquare

from icl_lab.prompts.ciphers import Bijective, NonBijective, NonBijectiveMatched, Rekeyed
from icl_lab.prompts.keys import Groups
from icl_lab.prompts.units import Alphabet
from icl_lab.seeds import stream


def alphabet_of(size, seed=0):
    rng = np.random.default_rng(seed)
    frequency = rng.permutation(size) + 1.0
    frequency[rng.random(size) < 0.1] = 0
    return Alphabet([f"w{n}" for n in range(size)], frequency, rng.random(size) < 0.6)


def bands_of(alphabet, n_bands):
    ranked = sorted(np.flatnonzero(alphabet.frequency), key=lambda symbol: -alphabet.frequency[symbol])
    bands = np.full(len(alphabet.names), -1)
    for number, band in enumerate(np.array_split(ranked, n_bands)):
        bands[band] = number
    return bands


@pytest.mark.parametrize("seed", range(25))
def test_every_cipher_keeps_its_promises(seed):
    rng = np.random.default_rng(seed)
    alphabet, n_bands = alphabet_of(int(rng.integers(150, 900)), seed), int(rng.integers(1, 11))
    key = Groups(alphabet, n_bands, None).key(rng.uniform(0.3, 1), rng)
    plain, bands = key.members, bands_of(alphabet, n_bands)
    assert len(plain) and alphabet.frequency[plain].all()

    for cipher in (Bijective(), NonBijective(), NonBijectiveMatched(), Rekeyed()):
        for new in (cipher.demonstration(plain, key, rng), cipher.query(plain, key, rng)):
            assert (new != plain).all() and key.covers(new).all()
            assert (alphabet.word_initial[new] == alphabet.word_initial[plain]).all()
            assert (bands[new] == bands[plain]).all() == (cipher.name != "nonbijective" or n_bands == 1)

    first, second = Bijective().query(plain, key, rng), Rekeyed().query(plain, key, rng)
    assert sorted(first) == sorted(second) == sorted(plain)
    assert (first != second).all()
    assert (first == Bijective().demonstration(plain, key, rng)).all()
    assert (first == Rekeyed().demonstration(plain, key, rng)).all()


@pytest.mark.parametrize("size", [60, 5000])
def test_a_lower_rate_lies_inside_a_higher_one(size):
    groups = Groups(alphabet_of(size), 10, None)
    sets = [set(groups.key(rate, stream(3, "key")).members) for rate in np.linspace(0, 1, 21)]
    assert sets[0] == set() and sets[-1]
    assert all(lower <= higher for lower, higher in pairwise(sets))


@pytest.mark.parametrize("rate", [0.1, 0.5, 1.0])
def test_each_band_gives_its_share(rate):
    alphabet = alphabet_of(5000)
    bands, key = bands_of(alphabet, 10), Groups(alphabet, 10, None).key(rate, stream(0, "key"))
    assert np.bincount(bands[key.members]) / np.bincount(bands[bands >= 0]) == pytest.approx(rate, abs=0.005)


def test_the_nonbijective_draw_is_uniform_over_the_space_class():
    alphabet, rng = alphabet_of(300), np.random.default_rng(0)
    key = Groups(alphabet, 3, None).key(0.5, rng)
    symbol = key.members[5]
    others = [
        m for m in key.members if m != symbol and alphabet.word_initial[m] == alphabet.word_initial[symbol]
    ]
    counts = np.bincount(NonBijective().query(np.full(20_000, symbol), key, rng), minlength=300)
    assert counts[others].sum() == 20_000 and chisquare(counts[others]).pvalue > 0.001


def test_a_word_list_admits_only_word_initial_symbols():
    alphabet, words = alphabet_of(400), frozenset(f"w{n}" for n in range(100))
    members = Groups(alphabet, 1, words).key(1.0, stream(0, "key")).members
    assert set(members) == {n for n in range(100) if alphabet.word_initial[n] and alphabet.frequency[n]}
