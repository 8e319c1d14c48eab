"""The public names of the two sibling packages. `lazy_loader` can export only from a submodule."""

from asyncret_backends.errors import AsyncretError as AsyncretError
from asyncret_backends.errors import StoreError as StoreError
from asyncret_backends.memory import MemoryStore as MemoryStore
from asyncret_backends.types import Removal as Removal
from asyncret_journal.file import FileJournal as FileJournal
from asyncret_journal.log import Journal as Journal
from asyncret_journal.log import JournalConflict as JournalConflict
from asyncret_journal.log import JournalError as JournalError
from asyncret_journal.objects import ObjectJournal as ObjectJournal
