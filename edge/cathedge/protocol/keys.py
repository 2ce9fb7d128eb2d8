"""The key file that lets a client talk to a box over CURVE."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Z85 = Annotated[str, Meta(pattern=r"^[0-9a-zA-Z.\-:+=^!/*?&<>()\[\]{}@%$#]{40}$")]


class Key(Struct, frozen=True, kw_only=True):
    format: Literal[1] = 1
    public: Z85
    secret: Z85
    box: Z85  # the box's public key; in the box's own file, the same as `public`
