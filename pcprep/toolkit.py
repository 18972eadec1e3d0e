"""What a program built on pcprep, such as pctrain, shares with it: settings, options, messages and safe files.

Importing it loads neither NumPy nor numba.
"""

from pcprep.advice import for_caller
from pcprep.extras import optional
from pcprep.formats.labelled_copies import is_labelled_copy
from pcprep.kernels.devices import backend_for, device_fault, require_device
from pcprep.options import Group, options_from, set_up_process
from pcprep.progress import counted, printable, progress_bar, some_of
from pcprep.settings import Settings, divide, from_table, setting
from pcprep.store.atomic import replacing, write_bytes
from pcprep.store.lock import holding
from pcprep.store.places import Location, place_of
from pcprep.store.records import UNREADABLE, load_record, save_record
from pcprep.store.target import creating
from pcprep.threads import run_in_threads, usable_cores

__all__ = [
    "UNREADABLE",
    "Group",
    "Location",
    "Settings",
    "backend_for",
    "counted",
    "creating",
    "device_fault",
    "divide",
    "for_caller",
    "from_table",
    "holding",
    "is_labelled_copy",
    "load_record",
    "optional",
    "options_from",
    "place_of",
    "printable",
    "progress_bar",
    "replacing",
    "require_device",
    "run_in_threads",
    "save_record",
    "set_up_process",
    "setting",
    "some_of",
    "usable_cores",
    "write_bytes",
]
