"""Options that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Option

SOURCE_HELP = "A video, a DICOM file, an image, a folder of images, a V4L2 device, or sim:NAME."

Init = Annotated[str | None, Option(metavar="FILE", help="Catheters in the first picture; without it they are found.")]
Scale = Annotated[float | None, Option(help="The scale at the patient, if it is known.")]
Fps = Annotated[float | None, Option(help="Overrides a file's frame rate.")]
Config = Annotated[Path | None, Option(metavar="FILE.toml", help="A profile. Options override it.")]
Backend = Annotated[str | None, Option(metavar="NAME", help="auto, cpu, cuda or tensorrt.")]
Models = Annotated[str | None, Option(metavar="FOLDER", help="A model bundle, in place of the shipped one.")]
Seed = Annotated[int, Option(min=0, help="The same seed gives the same result.")]
Backgrounds = Annotated[Path | None, Option(metavar="FOLDER", help="Radiographs (bones bright) to use as anatomy.")]
