"""Secure aggregation by pairwise masks that cancel in the total (Bonawitz et al. 2017, without dropout recovery).

Two sites derive a shared key by X25519 and HKDF. For each call, one adds that key's AES-CTR stream to its reply and the
other subtracts it, in modular integer arithmetic. Values are therefore encoded as integer words:

    uint32    unchanged                           each site's value below 2^32 / sites
    int64     unchanged                           below 2^63 / sites
    float32   one 64-bit word, in steps of 2^-28  below 2^35 / sites
    float64   three words, in steps of 2^-48      below 2^95
"""

from collections.abc import Sequence

import numpy as np
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from vedette.federation.steps import ArraySpec
from vedette.support.bundle import Arrays

MAX_MASK_PEERS = 8
"""A site masks with this many neighbours on a ring of the sites, so its work does not grow with the fleet."""

SMALL_SITE_SUFFIX = ":small"
"""Marks the public key of a site with under `MIN_SITE_ROWS` distinct rows.

The mask keys are derived from the marked key, so masks no longer cancel if the hub removes the mark.
"""

_FLOAT32_RESOLUTION = 2.0**-28
_FLOAT64_RESOLUTIONS = (2.0**48, 1.0, 2.0**-48)  # 48 bits per word leave room for the carries of 32,768 sites.
MAX_SITES = 2**15

_ZEROS = memoryview(bytes(1 << 17))  # Small enough that the stream is still in the cache when it is added.


def get_ring_neighbours(ring: Sequence[str], index: int) -> tuple[str, ...]:
    """Return the members of `ring` with which the one at `index` masks. The relation is symmetric."""
    indices = {(index + offset) % len(ring) for offset in range(-MAX_MASK_PEERS // 2, MAX_MASK_PEERS // 2 + 1)}
    return tuple(ring[other] for other in sorted(indices - {index}))


def could_overflow(array: np.ndarray, site_count: int, *, masked: bool) -> bool:
    """Return whether the sum of `site_count` arrays like `array` could exceed the range of their encoding."""
    if array.dtype.kind == "f" and not masked:
        limit = float(np.finfo(array.dtype).max) / site_count
    elif array.dtype.kind == "f":
        limit = 2.0**95 if array.dtype == np.float64 else 2.0**63 * _FLOAT32_RESOLUTION / site_count
    else:
        limit = np.iinfo(array.dtype).max // site_count
    minimum = 0 if array.dtype.kind == "u" else array.min(initial=0).item()
    return max(array.max(initial=0).item(), -minimum) >= limit


def get_word_spec(spec: ArraySpec) -> ArraySpec:
    """Return the dtype and shape that an array of `spec` has after `encode_words`."""
    if spec.dtype == np.float64:
        return ArraySpec(np.int64, (len(_FLOAT64_RESOLUTIONS), *spec.shape))
    return ArraySpec(np.int64, spec.shape) if spec.dtype == np.float32 else spec


def encode_words(array: np.ndarray) -> np.ndarray:
    """Return `array` as integer words, in a new array that may be masked in place."""
    if array.dtype == np.float32:
        return np.array(np.rint(array / np.float32(_FLOAT32_RESOLUTION)), np.int64, order="C")
    if array.dtype != np.float64:
        return np.array(array, order="C")
    words = np.empty((len(_FLOAT64_RESOLUTIONS), *array.shape), np.int64)
    for index, resolution in enumerate(_FLOAT64_RESOLUTIONS):
        words[index] = rounded = np.rint(array / resolution)
        array = array - rounded * resolution
    return words


def decode_words(words: np.ndarray, spec: ArraySpec) -> np.ndarray:
    """Return the values of `words`, the sum of results of `encode_words` for arrays of `spec`."""
    if spec.dtype == np.float64:
        return np.asarray(sum(word * resolution for word, resolution in zip(words, _FLOAT64_RESOLUTIONS, strict=True)))
    return np.asarray(words * _FLOAT32_RESOLUTION, np.float32) if spec.dtype == np.float32 else words


class Masker:
    """One site's keys for one run. The private key is generated here and never leaves this object."""

    def __init__(self, *, is_small: bool = False) -> None:
        self._private_key = X25519PrivateKey.generate()
        self.public_key = self._private_key.public_key().public_bytes_raw().hex() + (
            SMALL_SITE_SUFFIX if is_small else ""
        )
        self._shared_keys: dict[str, algorithms.AES] = {}

    def _get_shared_key(self, peer_key: str) -> algorithms.AES:
        if peer_key not in self._shared_keys:
            peer_public_key = X25519PublicKey.from_public_bytes(bytes.fromhex(peer_key.removesuffix(SMALL_SITE_SUFFIX)))
            secret = self._private_key.exchange(peer_public_key)
            context = " ".join(["vedette masks", *sorted([self.public_key, peer_key])]).encode()
            self._shared_keys[peer_key] = algorithms.AES(
                HKDF(hashes.SHA256(), 16, salt=None, info=context).derive(secret)
            )
        return self._shared_keys[peer_key]

    def mask_arrays(self, arrays: Arrays, peer_keys: Sequence[str], call_id: int) -> Arrays:
        """Return `arrays` as words masked with each of `peer_keys`. `call_id` is the nonce, and must never repeat."""
        nonce = modes.CTR(call_id.to_bytes(8, "big") + bytes(8))
        streams = [
            (
                Cipher(self._get_shared_key(peer_key), nonce).encryptor(),
                np.add if self.public_key < peer_key else np.subtract,
            )
            for peer_key in peer_keys
        ]
        scratch = np.empty(len(_ZEROS) + 16, np.uint8)
        masked = {name: encode_words(arrays[name]) for name in sorted(arrays)}
        for words in masked.values():
            flat, stride = words.reshape(-1), len(_ZEROS) // words.itemsize
            for start in range(0, flat.size, stride):
                chunk = flat[start : start + stride]
                mask = scratch[: chunk.nbytes].view(chunk.dtype)
                for stream, combine in streams:
                    stream.update_into(_ZEROS[: chunk.nbytes], scratch.data)
                    combine(chunk, mask, out=chunk)
        return masked
