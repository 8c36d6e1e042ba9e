"""The registry of schemes. To add one, write its file and list its class here."""

from typing import Any

from wmledger.model.errors import InputError
from wmledger.scoring.schemes.aligned import Aligned
from wmledger.scoring.schemes.base import Scheme
from wmledger.scoring.schemes.greenlist import GreenList
from wmledger.scoring.schemes.gumbel import Gumbel
from wmledger.scoring.schemes.hf_greenlist import HfGreenList
from wmledger.scoring.schemes.philox import Trtllm, Vllm
from wmledger.scoring.schemes.sglang import Sglang
from wmledger.scoring.schemes.synthid import HfSynthId, SglangSynthId
from wmledger.scoring.schemes.tournament import Tournament
from wmledger.scoring.schemes.undetectable import Undetectable
from wmledger.scoring.schemes.uniform import Uniform, UniformSeeded

_ALL: tuple[type[Scheme[Any]], ...] = (
    *(Gumbel, GreenList, Tournament, Aligned, Undetectable),
    *(Uniform, UniformSeeded),
    *(Vllm, Sglang, Trtllm, HfGreenList, HfSynthId, SglangSynthId),
)
SCHEMES = {scheme.name: scheme for scheme in _ALL}


def scheme_named(name: str) -> type[Scheme[Any]]:
    if name not in SCHEMES:
        raise InputError(f"no scheme is named {name!r}; choose from {', '.join(SCHEMES)}")
    return SCHEMES[name]
