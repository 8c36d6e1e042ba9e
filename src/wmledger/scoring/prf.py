"""AES-256 as a pseudorandom function on 128-bit blocks."""

import threading
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from wmledger.scoring.kernels import Floats, Hashes, kernel, u64

_scratch = threading.local()


class Prf:
    def __init__(self, secret: bytes) -> None:
        # ECB is the bare block function, which is what a PRF needs; nothing is being kept secret by it.
        self._cipher = Cipher(algorithms.AES256(secret), modes.ECB())
        self._local = threading.local()

    def words(self, blocks: Hashes) -> Hashes:
        """(n, 2) words for (n, 2) blocks. The result is good until this thread's next call."""
        if not hasattr(self._local, "encryptor"):
            self._local.encryptor = self._cipher.encryptor()
        if len(getattr(_scratch, "buffer", ())) < blocks.size + 2:
            _scratch.buffer = np.empty(blocks.size + 2, "<u8")
        out: Any = _scratch.buffer
        self._local.encryptor.update_into(blocks.reshape(-1).view(np.uint8).data, out.view(np.uint8).data)
        words: Hashes = out[: blocks.size].reshape(-1, 2)
        return words

    def uniforms(self, blocks: Hashes) -> Floats:
        """One number strictly between 0 and 1 for each block."""
        return _to_unit(self.words(blocks).reshape(-1))


@kernel(len)
def _to_unit(words: Hashes) -> Floats:
    out = np.empty(len(words) // 2)
    for i in range(len(out)):
        out[i] = (np.int64(words[2 * i] >> u64(12)) + 0.5) * 2.0**-52
    return out
