"""Colors, style and safe saving for plots. Importing this module requires matplotlib."""

import re
from pathlib import Path

from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from nbfilter.errors import InputError
from nbfilter.util.filesystem import FileType, check_overwrite, write_output_file

BLUE, RED, GRAY = "#0072b2", "#d55e00", "#666666"  # distinguishable with color blindness
# How Matplotlib starts a PNG, an SVG and a PDF. A document that only embeds a plot does not match.
_PLOT_SIGNATURE = re.compile(
    rb"\x89PNG.*tEXtSoftware\0Matplotlib|<\?xml.*<dc:title>Matplotlib v|%PDF-1\.\d\n%\xac\xdc \xab\xba\n",
    re.DOTALL,
)
_SIGNATURE_SEARCH_BYTES = 1024


def _is_plot(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(_PLOT_SIGNATURE.match(file.read(_SIGNATURE_SEARCH_BYTES)))


_PLOT_FILE_TYPE = FileType("a PNG, SVG or PDF plot written by Matplotlib", _is_plot)


def check_plot_path(path: Path) -> None:
    """Raise InputError if a plot cannot be saved to `path`, so that a long run can fail early."""
    formats = FigureCanvasBase.get_supported_filetypes()
    if path.suffix[1:].lower() not in formats:
        raise InputError(f"cannot tell the format of {str(path)!r}: end its name with .png, .svg or .pdf")
    if not path.parent.is_dir():
        raise InputError(f"cannot write {str(path)!r}: there is no such directory")
    check_overwrite(path, _PLOT_FILE_TYPE)


def save_figure(figure: Figure, path: Path) -> None:
    """Apply the common style to `figure` and write it atomically, in the format of the suffix of `path`.

    Raise InputError if writing fails, or if `path` exists and is not a plot.
    """
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_axisbelow(True)
        axes.grid(color="#e6e6e6")
    with write_output_file(path.resolve(), _PLOT_FILE_TYPE) as temporary_path:
        figure.savefig(temporary_path, format=path.suffix[1:].lower())
