"""Options that several commands share, so that each is spelt and explained once."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

Seed = Annotated[int, Parameter(help="Seed of every random draw.")]
Jobs = Annotated[int, Parameter(help="Workers; -1 uses every core.", allow_leading_hyphen=True)]
Json = Annotated[bool, Parameter(help="Print the result as JSON.")]
OutFolder = Annotated[
    Path | None, Parameter(help="A new folder for the results. By default, one under runs/.")
]
