"""The byte encoding of messages, for transports between machines. Decoding treats its input as untrusted."""

from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import ConfigDict, TypeAdapter, ValidationError

from vedette.federation.messages import PROTOCOL_VERSION, SiteReply, SiteRequest
from vedette.support.bundle import Arrays, pack_bundle, unpack_bundle
from vedette.support.errors import UserError

_CONFIG = ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False)
# Pydantic accepts a configuration for a plain dataclass only when it is nested in another type.
_ADAPTERS: dict[type, TypeAdapter[Any]] = {
    SiteRequest: TypeAdapter(tuple[SiteRequest], config=_CONFIG),
    SiteReply: TypeAdapter(tuple[SiteReply], config=_CONFIG),
}


def encode_message(message: SiteRequest | SiteReply) -> bytes:
    arrays: Arrays
    if isinstance(message, SiteRequest):
        arrays = {name: value for name, value in message.arguments.items() if isinstance(value, np.ndarray)}
        values = {name: value for name, value in message.arguments.items() if name not in arrays}
        message = replace(message, arguments=values)
    else:
        arrays, message = message.arrays, replace(message, arrays={})
    (fields,) = _ADAPTERS[type(message)].dump_python((message,), mode="json", fallback=lambda scalar: scalar.item())
    return pack_bundle({"protocol": PROTOCOL_VERSION, "message": fields}, arrays)


def decode_message[Message: (SiteRequest, SiteReply)](message_type: type[Message], blob: bytes) -> Message:
    """Return the message of `message_type` in `blob`. Raise `UserError` if it is malformed or of another protocol."""
    noun = "request" if message_type is SiteRequest else "reply"
    try:
        header, arrays = unpack_bundle(blob)
        if (version := header.get("protocol")) != PROTOCOL_VERSION:
            raise UserError(
                f"The {noun} uses training protocol {version!r:.20}, and its receiver uses {PROTOCOL_VERSION}. "
                "Run the same Vedette version on the hub and on every site."
            )
        (message,) = _ADAPTERS[message_type].validate_python((header.get("message"),))
    except ValidationError:
        raise UserError(f"A {noun} was refused: its fields are not the expected ones.") from None
    except ValueError as error:
        raise UserError(f"A {noun} was refused: {error}.") from None
    if message_type is SiteRequest:
        return replace(message, arguments=message.arguments | arrays)
    return replace(message, arrays=arrays)
